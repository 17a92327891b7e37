"""Images from folders, arrays and Datasets, decoded once into a cache."""

from nica_lightning.data.images.datamodule import DEVICE_BATCH, ImageData, Images, read_for_model

__all__ = ["DEVICE_BATCH", "ImageData", "Images", "read_for_model"]
