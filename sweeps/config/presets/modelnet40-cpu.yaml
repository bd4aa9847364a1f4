# ModelNet40 in half an hour on two CPU cores: a search on small clouds, whose survivor is trained on.
# The data is downloaded, unless data.source=FOLDER names your copy. Add data.up=z if that is its up axis.
name: modelnet40-cpu
data: {source: modelnet40, points: 64, resample: farthest}
transform: {magnitude: 3}  # sparse clouds need larger moves
pretrain:
  objective: {graphter: 1, contrastive: 0.3}
  epochs: 4
  batch_size: 48
  norm_group: 48
search:
  space:
    transform.kind: [translation, rotation, shear]
    transform.sampling: [global, local]
    transform.isotropic: [true, false]
    transform.rate: {low: 0.1, high: 1.0, step: 0.05}
    model.k: {low: 4, high: 12}
  trials: 8
  time_budget: 30m
survivor:
  default: {transform.rate: 1, model.k: 6}
  probe: {points: 512, c: auto}
