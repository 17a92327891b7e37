# Generated images with five known sources. Nothing is downloaded.
model:
  class_path: vae
  init_args:
    n_components: 8
    widths: [16, 32]
    dense: [128]
    mse_weight: 1.0
    pyramid_weight: 0.0
    kl_weight: 0.00015
    lr: 0.006
data:
  class_path: blobs
trainer:
  max_epochs: 25
