# All of ModelNet40 with a small network: a search on small clouds, then finals on large ones. For two CPU cores.
# The data is downloaded, unless data.source=FOLDER names your copy.
name: modelnet40-cpu
data: {source: modelnet40, points: 128}
model: {width: 0.25}
pretrain: {epochs: 2, batch_size: 16}  # at this size, larger clouds gain more than further epochs
search:
  space:
    transform.kind: [translation, rotation, shear]
    transform.sampling: [global, local]
    transform.isotropic: [true, false]
    transform.rate: {low: 0.1, high: 1.0, step: 0.05}
    model.k: {low: 6, high: 16}
  trials: 12
finalists:
  top: 2
  seeds: 3
  probe: {points: 1024, c: 0.1}
