# An OCT flow on your own table: nica fit --config oct_table.yaml --data.path FILE
# It measures angles in the table's own units, so the columns should share one.
model: oct_flow
data: table
