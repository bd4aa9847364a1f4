# The paper's tables 4 and 5: each transformation on ShapeNet-Part.
# The data is downloaded, unless data.source=FOLDER names your copy.
name: paper-table5
paper: table5
task: segmentation
data: {source: shapenetpart, points: 2048}
model: {k: 20, width: 1, decoder: paper}
pretrain: {epochs: 256, batch_size: 32, schedule: cosine, optimizer: sgd, lr: 0.1, weight_decay: 0.0001}
probe: {kind: head, epochs: 256, batch_size: 32, lr: 0.1, recalibrate: false}
transform: {rate: 0.25, magnitude: 1, standardise: false}
search:
  space:
    transform.kind: [translation, rotation, shear]
    transform.sampling: [global, local]
    transform.isotropic: [true, false]
  sampler: grid
  pruner: none
