# Five Laplace sources through two nonlinear layers, with the truth kept for scoring.
model:
  class_path: flow
data:
  class_path: synthetic
  init_args:
    mixing: AA
    n_sources: 5
    n_samples: 10000
    prior: laplace
