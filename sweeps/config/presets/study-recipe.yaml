# The optimiser and the size of the moves, for the best kind of study-search and at its scale.
# The data is downloaded, unless data.source=FOLDER names your copy.
name: study-recipe
data: {source: modelnet40, points: 128, val_fraction: 0.25, limit: 2468}
model: {width: 0.25, k: 10}
pretrain: {epochs: 8, batch_size: 16}
transform: {kind: shear, sampling: global, isotropic: true}
search:
  space:
    pretrain.optimizer: [adamw, sgd]
    transform.magnitude: [1, 3, 5]
    transform.rate: [0.25, 1.0]
  sampler: grid
  pruner: none
finalists: {top: 2, seeds: 3}
