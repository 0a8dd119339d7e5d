# EfficientNet-B0 from random weights, for a large dataset with its own train/ and validation/.
name: from-scratch
task: classification
data:
  source: dataset/
model:
  name: efficientnet-b0
train:
  epochs: 60
  batch_size: 128
  min_crop_area: 0.08
  flip: true
