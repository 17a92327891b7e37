"""Datamodules, file readers and synthetic mixings."""
