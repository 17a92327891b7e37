# Manring and Huang, Table 2: the same recipe on more sources and fewer rows.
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
    n_sources: 15
    n_samples: 5000
    prior: laplace
    batch_size: 256
    holdout: false
trainer:
  max_epochs: 1000
