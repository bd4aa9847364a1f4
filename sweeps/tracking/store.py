"""Where MLflow keeps a storage's runs."""

import hashlib
import os
import socket
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from filelock import FileLock

from graphter.errors import InputError
from graphter.io.storage import Location, cache_folder
from sweeps.credentials import without_credentials
from sweeps.records import Sweep, sweeps_in

MLFLOW_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    # By default each call to a server that is down takes minutes, and a repeated call may create a run twice.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}
SQLITE = "sqlite:///"
LOCAL_RUNS = "local-runs"  # the experiment of `--track`
_DATABASE, _ARTIFACTS, _LOCK = "mlflow.db", "mlflow.artifacts", ".mlflow.lock"
_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
    ("model_versions", "source"),
)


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
        if not (uri := given_uri()):
            return cls.in_folder(storage if local and isinstance(storage, Path) else _cache_of(storage))
        if uri.startswith(("http://", "https://")):
            return cls(uri, None, None)
        return cls(uri, storage if isinstance(storage, Path) else _cache_of(storage), _artifacts_in(storage))

    @classmethod
    def in_folder(cls, folder: Path) -> "Store":
        # A blank stays one, since only the newer SQLAlchemy decodes %20.
        path = str(folder / _DATABASE).replace("%", "%25").replace("?", "%3F")
        return cls(f"{SQLITE}{path}", folder, _artifacts_in(folder))

    @classmethod
    def existing(cls, storage: Location) -> "Store":
        """Return the store that the storage's sweeps have used, even if its database has been deleted since."""
        return cls.of(storage, local=(storage / _DATABASE).exists() or _had_a_database(storage))

    @classmethod
    def for_local_runs(cls, storage: Location) -> "Store":
        return cls.existing(storage) if sweeps_in(storage) else cls.of(storage, local=True)

    @classmethod
    def on_this_machine(cls, storage: Location, recorded: str) -> list["Store"]:
        """List the SQLite stores that exist and may hold a sweep of `storage`, which has `recorded` one's address."""
        own = [cls.in_folder(each) for each in (storage, _cache_of(storage)) if isinstance(each, Path)]
        return [store for store in [*own, cls(recorded, None, None)] if store.database and store.database.is_file()]

    def is_in(self, storage: Location) -> bool:
        return self.folder == storage and (storage / _DATABASE).is_file()

    @property
    def database(self) -> Path | None:
        """The file, if it is SQLite."""
        return _file_of(self.uri)

    @property
    def is_ours(self) -> bool:
        """Whether it is a storage's own SQLite file, and not one that the user named."""
        return self.folder is not None and self.database == self.folder / _DATABASE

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
        if not (self.is_ours and self.folder) or (self.folder / _DATABASE).exists():
            return
        with tempfile.TemporaryDirectory(prefix=".mlflow-", dir=self.folder, ignore_cleanup_errors=True) as scratch:
            create(self.in_folder(Path(scratch)).uri)
            Path(scratch, _DATABASE).replace(self.folder / _DATABASE)

    def follow_move(self) -> None:
        """MLflow stores absolute paths. Point those of a database that was copied with its artifacts at the copy."""
        if not (self.is_ours and self.folder and isinstance(self.artifacts, Path)):
            return
        here = self.artifacts.as_uri()
        with closing(sqlite3.connect(self.folder / _DATABASE)) as database, database:
            roots = (row[0].rpartition("/")[0] for row in database.execute("SELECT artifact_location FROM experiments"))
            for old in {root for root in roots if root.endswith(f"/{_ARTIFACTS}") and root != here}:
                for table, column in _PATH_COLUMNS:
                    database.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (old, here))

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Take turns with other sweeps: processes that create one SQLite file together crash."""
        if self.folder is None:
            yield
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / _LOCK):
            yield


def given_uri() -> str | None:
    """Return MLFLOW_TRACKING_URI. Raises InputError if it is of a kind that cannot work."""
    uri = os.environ.get("MLFLOW_TRACKING_URI", "")
    if uri.lower().startswith("databricks"):
        raise InputError(
            "MLFLOW_TRACKING_URI names Databricks, whose experiments and registry graphter does not support. "
            "Unset it, or give the address of an MLflow server or of a database."
        )
    return uri or None


def _file_of(uri: str) -> Path | None:
    return Path(unquote(uri.removeprefix(SQLITE).partition("?")[0])).absolute() if uri.startswith(SQLITE) else None


def _cache_of(storage: Location) -> Path:
    return cache_folder() / "mlflow" / hashlib.sha256(os.fsencode(str(storage))).hexdigest()[:16]


def _artifacts_in(folder: Location) -> Location:
    """MLflow decodes a model's path twice, so it cannot load one from a folder with a name such as `a%20b`."""
    return (folder if unquote(str(folder)) == str(folder) else _cache_of(folder)) / _ARTIFACTS


def _had_a_database(storage: Location) -> bool:
    """Tell by the sweeps' records, or after a move by the files that stood beside the database."""
    if not isinstance(storage, Path):
        return False
    recorded = []
    for path in sweeps_in(storage):
        with suppress(InputError, OSError):
            recorded += [_file_of(each.tracking_uri) for each in [Sweep.open(path).registration()] if each]
    has_traces = (storage / _ARTIFACTS).exists() or (storage / _LOCK).exists()
    return storage / _DATABASE in recorded or (has_traces and (any(recorded) or not recorded))
