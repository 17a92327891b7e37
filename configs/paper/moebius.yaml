# The Möbius mixtures of Gresele et al. (2021), fitted within the conformal class that
# Theorem 2 of Buchholz et al. (2022) shows to be identifiable.
model:
  class_path: oct_flow
  init_args:
    network: conformal
data:
  class_path: geometric
  init_args:
    mixing: moebius
    n_sources: 5
    n_samples: 10000
