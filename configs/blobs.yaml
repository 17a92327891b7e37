# Generated images with five known sources. Nothing is downloaded.
model:
  class_path: vae
  init_args:
    n_components: 8
data:
  class_path: blobs
trainer:
  max_epochs: 20
