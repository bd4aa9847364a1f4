"""Hyperparameter sweeps of graphter on Ray Tune, Optuna and Ray Train, tracked in MLflow."""
