"""Copying sweeps and models into MLflow. Only this package imports it."""
