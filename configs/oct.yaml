# An OCT flow on a generated Möbius mixture, whose true sources score the fit.
model: oct_flow
data:
  class_path: geometric
  init_args:
    mixing: moebius
    n_sources: 5
