# Manring and Huang, Table 3: the same network on stock returns.
seed_everything: 9
model:
  class_path: flow
  init_args:
    prior: laplace
    activation: tanh
    solver: adam
    depth: 5
    lr: 0.01
    plateau: true
    standardize: false
data:
  class_path: stocks
  init_args:
    batch_size: 256
    holdout: false
trainer:
  max_epochs: 750
