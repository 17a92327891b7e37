# The Laplace VAE on faces: nica fit --config celeba.yaml [--data.root DIR]
wandb_project: nica-celeba
model:
  class_path: vae
  init_args:
    n_components: 96
    # A face's attributes lie in its centre and in fine detail, so the loss dwells on those.
    focus: 0.45
    mse_weight: 0.0
    pyramid_ratio: 0.25
    # Without it, hair and clothes would all be brown.
    colour_weight: 0.2
    kl_weight: 0.00003
    flip: true
data:
  class_path: celeba
trainer:
  max_epochs: 18
