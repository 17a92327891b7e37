# Daily log returns of 15 large US stocks from Yahoo, or of the prices in --data.path.
model:
  class_path: flow
data:
  class_path: stocks
