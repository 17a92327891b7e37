# The Laplace VAE on faces: nica fit --config celeba.yaml [--data.root DIR]
wandb_project: nica-celeba
model:
  class_path: vae
  init_args:
    focus: 0.45
    flip: true
data:
  class_path: celeba
trainer:
  max_epochs: 24
