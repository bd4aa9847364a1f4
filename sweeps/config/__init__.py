"""The spec of a sweep, its search space, and the presets."""
