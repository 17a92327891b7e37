# Your own table: nica fit --config table.yaml --data.path FILE
model:
  class_path: flow
data:
  class_path: table
