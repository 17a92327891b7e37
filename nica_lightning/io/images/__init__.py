"""Images from folders, arrays and Datasets, decoded once into a cache."""
