# ResNet-50 on ImageNet's records, by the paper's recipe.
# Anywhere: `tpuline plan` and `tpuline run --smoke`. On the TPU VM: `tpuline run --detach`.
name: resnet50
task: classification
preset: resnet50
data:
  source: gs://my-bucket/imagenet
train:
  tpu: local
  checkpoints: gs://my-bucket/checkpoints
  eval_every: 5000
gate:
  min: 0.75
cloud:
  accelerator: v5e-8
