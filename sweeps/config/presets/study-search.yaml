# Whole learning curves for 48 settings, which `graphter-sweep replay` then searches again and again.
# The data is downloaded, unless data.source=FOLDER names your copy.
name: study-search
data: {source: modelnet40, points: 128, val_fraction: 0.25, limit: 2468}  # three splits of about one size
model: {width: 0.25, k: 10}
pretrain: {epochs: 8, batch_size: 16}
search:
  space:
    transform.kind: [translation, rotation, shear, lowpass]
    transform.isotropic: [true, false]
    transform.magnitude: [1, 3]
    transform.rate: [0.25, 1.0]
    transform.sampling: [global, local]
  sampler: grid
  pruner: none
  rungs: [0.125, 0.25, 0.5]
