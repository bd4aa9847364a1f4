# A first sweep on generated shapes, for a laptop: nothing to download, and no GPU needed.
name: quickstart
data: {source: synthetic, points: 64}
model: {width: 0.25}
transform: {magnitude: 3}  # on so few points, the paper's moves are lost in the gaps
pretrain: {epochs: 3, batch_size: 16, lr: 0.01}
search:
  space:
    transform.kind: [translation, rotation, shear]
    transform.sampling: [global, local]
    transform.isotropic: [true, false]
    transform.rate: {low: 0.25, high: 1.0, step: 0.25}
    model.k: {low: 6, high: 16}
  trials: 8
  grace_steps: 0
