# One setting on three seeds, against untrained encoders: each kind of probe, with 1%, 10% and all of the labels,
# and the linear probe on larger clouds.
# The data is downloaded, unless data.source=FOLDER names your copy.
name: study-pretraining
data: {source: modelnet40, points: 128}
model: {width: 0.25, k: 10}
pretrain: {epochs: 8, batch_size: 16}
search:
  space:
    transform.kind: [shear]
  sampler: grid
  pruner: none
  rungs: [0.125, 0.25, 0.5]
finalists:
  top: 1
  seeds: 3
  compare:
    - {label_fraction: 0.01}
    - {label_fraction: 0.1}
    - {kind: head, label_fraction: 0.01, epochs: 60, batch_size: 16}
    - {kind: head, label_fraction: 0.1, epochs: 30}
    - {kind: head, epochs: 8}
    - {kind: finetune, label_fraction: 0.01, epochs: 60, batch_size: 16}
    - {kind: finetune, label_fraction: 0.1, epochs: 30}
    - {kind: finetune, epochs: 8}
    - {points: 1024}
