"""Where MLflow keeps a storage's runs."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock

MLFLOW_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    # By default each call to a server that is down takes minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}
_DATABASE = "mlflow.db"


@dataclass(frozen=True)
class Store:
    uri: str
    folder: Path | None  # for the lock and the artifacts, unless a server looks after both

    @classmethod
    def of(cls, storage: Path, local: bool) -> "Store":
        """MLFLOW_TRACKING_URI if it is set, else SQLite: in a `local` storage, or else in this user's cache.

        A cluster's storage is a network file system, where SQLite is not safe.
        """
        if uri := os.environ.get("MLFLOW_TRACKING_URI"):
            return cls(uri, None if uri.startswith(("http://", "https://", "databricks")) else storage)
        folder = storage
        if not local:
            cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
            folder = cache / "graphter" / "mlflow" / hashlib.sha256(bytes(storage)).hexdigest()[:16]
        return cls(f"sqlite:///{quote(str(folder / _DATABASE))}", folder)

    @classmethod
    def existing(cls, storage: Path) -> "Store":
        return cls.of(storage, local=(storage / _DATABASE).exists())

    @property
    def public_uri(self) -> str:
        return without_credentials(self.uri)

    def artifact_uri(self, experiment: str) -> str | None:
        return None if self.folder is None else (self.folder / "mlflow.artifacts" / experiment).as_uri()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Take turns with other sweeps: processes that create one SQLite file together crash."""
        if self.folder is None:
            yield
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / ".mlflow.lock"):
            yield


def without_credentials(text: str) -> str:
    return re.sub(r"(?i)(?<=://)[^/\s]*@|(?<=[?&])(password|token)=[^&\s]*", "", text)
