# One time point of Appendix H of Buchholz et al. (2022): 100 steps on batches of 256 new rows.
# Go on with --init_from RUN --data.time 0.1 --data.seed 1, and so on up to time 1.
# `nica reproduce drift` does all of it, starting from a flow fitted to the true map.
model:
  class_path: oct_flow
  init_args:
    oct_weight: 2
    network: autoregressive
    prior: gaussian
    standardize: false
    steps: 100
    lr: 0.005
data:
  class_path: geometric
  init_args:
    mixing: drift_polar
    n_samples: 25600
    holdout: false
