"""Loading a registered model, as a user's program does."""

from typing import Any

import mlflow


def load_registered(tracking_uri: str, address: str) -> Any:
    mlflow.set_tracking_uri(tracking_uri)
    return mlflow.pyfunc.load_model(address)
