task: classification
data:
  source: synthetic
  labels: null
  file_column: null
  label_column: null
  split_column: null
  unlabelled: null
  points: 24
  resample: random
  limit: 30
  val_fraction: 0.1
  augment: none
  up: null
  treatment: 2
transform:
  kind: lowpass
  sampling: global
  isotropic: true
  rate: 0.25
  magnitude: 3.0
  standardise: true
  bounded: true
model:
  encoder: pointnet
  k: 4
  width: 0.0625
pretrain:
  objective:
    graphter: 1.0
  epochs: 2
  batch_size: 8
  optimizer: adamw
  lr: 0.003
  weight_decay: 0.01
  init: null
probe:
  kind: linear
  points: null
  c: 0.03
  folds: null
  epochs: 2
  batch_size: 8
  lr: 0.1
  label_fraction: 1.0
  balance: auto
  recalibrate: true
seed: 0
device: cpu
precision: float64
options: {}
