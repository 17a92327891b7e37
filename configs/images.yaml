# Your own images: nica fit --config images.yaml --data.root DIR, or a .npy or .npz file
model:
  class_path: vae
  init_args:
    # These find one latent for each factor where factors are few, and many where they are many.
    network: bypass
    dense: [256]
    kl_surge: 30
data:
  class_path: images
