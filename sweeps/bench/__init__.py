"""The benchmark of every feature and interface. `graphter.bench` has that of the training step."""
