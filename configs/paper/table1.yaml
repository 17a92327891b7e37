# Manring and Huang, Table 1: six dense layers, trained by Adam on every row.
model:
  class_path: flow
  init_args:
    prior: laplace
    activation: tanh
    solver: adam
    depth: 5
    lr: 0.001
    standardize: false
data:
  class_path: synthetic
  init_args:
    mixing: A
    n_sources: 10
    n_samples: 10000
    prior: laplace
    batch_size: 256
    holdout: false
trainer:
  max_epochs: 500
