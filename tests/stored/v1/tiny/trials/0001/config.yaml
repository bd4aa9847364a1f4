task: classification
data:
  source: synthetic
  points: 24
  limit: 30
  val_fraction: 0.1
transform:
  kind: shear
  sampling: global
  isotropic: true
  rate: 0.25
  magnitude: 1.0
model:
  k: 3
  width: 0.03125
pretrain:
  epochs: 2
  batch_size: 8
  optimizer: adamw
  lr: 0.003
  weight_decay: 0.01
probe:
  kind: linear
  c: 0.03
  epochs: 2
  batch_size: 8
  lr: 0.1
  label_fraction: 1.0
  recalibrate: true
seed: 0
device: cpu
precision: float64
