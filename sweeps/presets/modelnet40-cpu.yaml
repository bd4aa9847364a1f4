# All of ModelNet40 with a small network and small clouds: under 30 minutes on two CPU cores.
# The data is downloaded, unless data.source=FOLDER names your copy.
name: modelnet40-cpu
data: {source: modelnet40, points: 128}
model: {width: 0.25}
pretrain: {epochs: 4, batch_size: 16}
search:
  space:
    transform.kind: [translation, rotation, shear]
    transform.sampling: [global, local]
    transform.isotropic: [true, false]
    transform.rate: {low: 0.1, high: 1.0, step: 0.05}
    model.k: {low: 6, high: 20}
  trials: 12
