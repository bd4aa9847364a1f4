"""The one training loop, with its steps, schedule and checkpoints."""
