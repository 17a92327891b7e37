# The Möbius mixtures of Gresele et al. (2021), fitted by an OCT flow with its default settings.
# `nica reproduce moebius` varies the mixing, the dimension, the weight and the network.
model:
  class_path: oct_flow
  init_args:
    oct_weight: 10
    network: residual
    prior: learned
    ramp: 0.7
    steps: 1000
    lr: 0.02
data:
  class_path: geometric
  init_args:
    mixing: moebius
    n_sources: 5
    n_samples: 10000
    batch_size: 256
