# Which of the paper's five keys matter: every combination of their values, so that each effect stands by itself.
# The data is downloaded, unless data.source=FOLDER names your copy. A small set needs more epochs.
name: study-keys
data: {source: modelnet40, points: 128, val_fraction: 0.25, size: false}
model: {width: 0.25}
pretrain: {epochs: 2}
probe: {c: 0.1}
search:
  space:
    transform.kind: [translation, rotation, shear]
    transform.sampling: [global, local]
    transform.isotropic: [true, false]
    transform.rate: [0.25, 0.75]
    model.k: [6, 16]
  sampler: grid
  pruner: none
