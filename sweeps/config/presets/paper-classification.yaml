# The paper's headline setting on ModelNet40.
# The data is downloaded, unless data.source=FOLDER names your copy.
name: paper-classification
paper: classification
task: classification
data: {source: modelnet40, points: 1024}
model: {k: 20, width: 1, decoder: paper}
pretrain: {epochs: 512, batch_size: 32, schedule: cosine, optimizer: sgd, lr: 0.1, weight_decay: 0.0001}
probe: {kind: head, epochs: 512, batch_size: 32, lr: 0.1, recalibrate: false}
transform: {kind: shear, sampling: global, isotropic: true, rate: 0.25, magnitude: 1, standardise: false}
