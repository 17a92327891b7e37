# Sources of faces from a pretrained model: nica fit --config celeba_pretrained.yaml [--data.root DIR]
# It needs the `pretrained` extra. The backbone has seen other images than these, without labels.
wandb_project: nica-celeba
model:
  class_path: vae
  init_args:
    backbone: facebook/dinov2-small
data:
  class_path: celeba
trainer:
  max_epochs: 12
