# A good ModelNet40 model in minutes on two CPU cores. It searches nothing, and a larger pretrain.epochs trains on.
# The data is downloaded, unless data.source=FOLDER names your copy. Add data.up=z if that is its up axis.
name: modelnet40-fast
data: {source: modelnet40, points: 64, resample: farthest}
model: {k: 6, decoder: light}
transform: {rate: 1, magnitude: 3}  # sparse clouds need larger moves
pretrain:
  objective: {graphter: 1, contrastive: 0.3}
  epochs: 3
  batch_size: 16
  norm_group: 16
probe: {points: 512, c: auto}
