# The paper's table 3: the sampling rate on ModelNet40.
# The data is downloaded, unless data.source=FOLDER names your copy.
name: paper-table3
paper: table3
task: classification
data: {source: modelnet40, points: 1024}
model: {k: 20, width: 1, decoder: paper}
pretrain: {epochs: 512, batch_size: 32, schedule: cosine, optimizer: sgd, lr: 0.1, weight_decay: 0.0001}
probe: {kind: head, epochs: 512, batch_size: 32, lr: 0.1, recalibrate: false}
transform: {kind: translation, magnitude: 1, standardise: false}
search:
  space:
    transform.rate: [0.25, 0.5, 0.75, 1.0]
    transform.sampling: [global, local]
    transform.isotropic: [true, false]
  sampler: grid
  pruner: none
