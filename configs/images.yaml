# Your own images: nica fit --config images.yaml --data.root DIR
model:
  class_path: vae
data:
  class_path: images
