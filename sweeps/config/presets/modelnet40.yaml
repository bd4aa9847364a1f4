# The paper's encoder, for eight hours on a GPU cluster: a search, whose survivor is trained on.
# The data is downloaded, unless data.source=FOLDER names your copy.
name: modelnet40
data: {source: modelnet40}
pretrain: {epochs: 64}
search:
  space:
    transform.kind: [translation, rotation, shear]
    transform.sampling: [global, local]
    transform.isotropic: [true, false]
    transform.rate: {low: 0.1, high: 1.0}
    transform.magnitude: {low: 1.0, high: 5.0}
    model.k: {low: 8, high: 40}
  trials: 64
  time_budget: 8h
survivor:
  default: {}
  probe: {c: auto}
