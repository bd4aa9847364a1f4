# The paper's headline setting on ShapeNet-Part, with its table 4.
# The data is downloaded, unless data.source=FOLDER names your copy.
name: paper-segmentation
paper: segmentation
task: segmentation
data: {source: shapenetpart, points: 2048}
model: {k: 20, width: 1, decoder: paper}
pretrain: {epochs: 256, batch_size: 32, schedule: cosine, optimizer: sgd, lr: 0.1, weight_decay: 0.0001}
probe: {kind: head, epochs: 256, batch_size: 32, lr: 0.1, recalibrate: false}
transform: {kind: shear, sampling: global, isotropic: true, rate: 0.25, magnitude: 1, standardise: false}
