"""Copies records and models into MLflow. Doing so twice adds nothing. Only this package imports MLflow."""

import os

from sweeps.tracking.store import MLFLOW_ENVIRONMENT

for _name, _value in MLFLOW_ENVIRONMENT.items():  # MLflow reads some of them as it is imported
    os.environ.setdefault(_name, _value)
