"""Registries of transformations, encoders, objectives and probes, and the users' files that add to them."""
