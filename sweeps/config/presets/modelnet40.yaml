# The paper's encoder and number of epochs, for a GPU cluster.
# The data is downloaded, unless data.source=FOLDER names your copy.
name: modelnet40
data: {source: modelnet40}
search:
  space:
    transform.kind: [translation, rotation, shear]
    transform.sampling: [global, local]
    transform.isotropic: [true, false]
    transform.rate: {low: 0.1, high: 1.0}
    transform.magnitude: {low: 1.0, high: 5.0}
    model.k: {low: 8, high: 40}
  trials: 64
finalists: {top: 3, seeds: 3}
