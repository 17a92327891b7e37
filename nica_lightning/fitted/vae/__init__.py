"""The image VAE as plain torch: its networks, its losses and its second step."""
