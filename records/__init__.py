"""Raw data in, verified TFRecords out. Nothing here imports TensorFlow."""
