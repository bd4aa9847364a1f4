"""Where MLflow keeps a storage's runs."""

import hashlib
import os
import socket
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock

from graphter.io.storage import Location, cache_folder
from sweeps.credentials import without_credentials

MLFLOW_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    # By default each call to a server that is down takes minutes, and a repeated call may create a run twice.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}
_DATABASE, _ARTIFACTS = "mlflow.db", "mlflow.artifacts"
_PATH_COLUMNS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "model_versions": "storage_location",
}


@dataclass(frozen=True)
class Store:
    """An MLflow tracking store, with the place of its artifacts."""

    uri: str
    folder: Path | None  # for the lock, unless a server looks after the database
    artifacts: Location | None  # likewise

    @classmethod
    def of(cls, storage: Location, local: bool) -> "Store":
        """Choose MLFLOW_TRACKING_URI if it is set, else SQLite: in a `local` folder, or else in this user's cache.

        A cluster's storage is a network file system, where SQLite is not safe.
        """
        cache = cache_folder() / "mlflow" / hashlib.sha256(os.fsencode(str(storage))).hexdigest()[:16]
        if uri := os.environ.get("MLFLOW_TRACKING_URI"):
            if uri.startswith(("http://", "https://", "databricks")):
                return cls(uri, None, None)
            return cls(uri, storage if isinstance(storage, Path) else cache, storage / _ARTIFACTS)
        folder = storage if local and isinstance(storage, Path) else cache
        return cls(_sqlite_uri(folder), folder, folder / _ARTIFACTS)

    @classmethod
    def existing(cls, storage: Location) -> "Store":
        return cls.of(storage, local=(storage / _DATABASE).exists())

    def is_in(self, storage: Location) -> bool:
        return self.folder == storage and (storage / _DATABASE).is_file()

    @property
    def public_uri(self) -> str:
        return without_credentials(self.uri)

    @property
    def identity(self) -> str:
        """A text that is equal on two machines only if they mean the same store."""
        return f"{socket.gethostname()} {self.uri}" if self.uri.startswith("sqlite:") else self.public_uri.rstrip("/")

    def artifact_uri(self, experiment: str) -> str | None:
        if self.artifacts is None:
            return None
        place = self.artifacts / experiment
        return place.as_uri() if isinstance(place, Path) else str(place)

    def create_whole(self, create: Callable[[str], object]) -> None:
        """Have `create` make a missing SQLite file under another URI. MLflow cannot finish one that was cut off."""
        if self.folder is None or self.uri != _sqlite_uri(self.folder) or (self.folder / _DATABASE).exists():
            return
        with tempfile.TemporaryDirectory(prefix=".mlflow-", dir=self.folder, ignore_cleanup_errors=True) as scratch:
            create(_sqlite_uri(Path(scratch)))
            Path(scratch, _DATABASE).replace(self.folder / _DATABASE)

    def follow_move(self) -> None:
        """MLflow stores absolute paths. Point those of a database that was copied with its artifacts at the copy."""
        if self.folder is None or self.uri != _sqlite_uri(self.folder) or not (self.folder / _DATABASE).exists():
            return
        here = (self.folder / _ARTIFACTS).as_uri()
        with closing(sqlite3.connect(self.folder / _DATABASE)) as database, database:
            roots = (row[0].rpartition("/")[0] for row in database.execute("SELECT artifact_location FROM experiments"))
            for old in {root for root in roots if root.endswith(f"/{_ARTIFACTS}") and root != here}:
                for table, column in _PATH_COLUMNS.items():
                    database.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (old, here))

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Take turns with other sweeps: processes that create one SQLite file together crash."""
        if self.folder is None:
            yield
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / ".mlflow.lock"):
            yield


def _sqlite_uri(folder: Path) -> str:
    return f"sqlite:///{quote(str(folder / _DATABASE))}"
