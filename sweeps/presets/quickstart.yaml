# A first sweep on generated shapes: about two minutes on two CPU cores, with nothing to download.
name: quickstart
data: {source: synthetic, points: 96}
model: {width: 0.25}
pretrain: {epochs: 4, batch_size: 16}
search:
  space:
    transform.kind: [translation, rotation, shear]
    transform.sampling: [global, local]
    transform.isotropic: [true, false]
    transform.rate: {low: 0.25, high: 1.0, step: 0.25}
    model.k: {low: 6, high: 16}
  trials: 8
  grace_steps: 0
