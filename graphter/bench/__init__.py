"""The benchmark, and the costs of a run's parts."""
