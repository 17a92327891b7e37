# Artefacts in EEG or MEG: nica fit --config eeg.yaml --data.path FILE
model:
  class_path: flow
  init_args:
    max_depth: 0 # The head mixes linearly.
    dynamics: none # Artefacts stand out by their shape alone, and the fit is quicker.
data:
  class_path: table
  init_args:
    highpass: 1.0
    holdout: false # Blinks are few, so all of them are fitted.
