"""What MLflow imports to load one of our models. Each model has a copy, beside a zip of the package `graphter`.

One archive is uploaded far sooner than its files. So this module must work where graphter is not installed.
"""

import hashlib
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from mlflow.exceptions import MlflowException

ARCHIVE = "graphter.zip"


class _Explaining:
    """A model whose complaints about its input reach a client. MLflow's server passes on only its own errors."""

    def __init__(self, model: Any, input_error: Any) -> None:
        self._model, self._input_error = model, input_error
        self._refusal = type("InputError", (MlflowException, input_error), {})

    def predict(self, clouds: Any, params: dict[str, Any] | None = None) -> Any:
        try:
            return self._model.predict(clouds, params)
        except self._input_error as error:
            raise self._refusal.invalid_parameter_value(str(error)) from None  # type: ignore[attr-defined]


def _load_pyfunc(path: str) -> _Explaining:
    if "graphter" not in sys.modules:
        sys.path.insert(0, folder := _unpacked(Path(__file__).with_name(ARCHIVE)))
        try:
            import_module("graphter")
        finally:
            sys.path.remove(folder)
    return _Explaining(import_module("graphter.serving")._load_pyfunc(path), import_module("graphter").InputError)


def _unpacked(archive: Path) -> str:
    """Return a folder with the archive's content. In the user's cache, its compiled kernels outlast the process."""
    try:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "graphter", "code")
        if (kept := cache / hashlib.sha256(archive.read_bytes()).hexdigest()[:16]).is_dir():
            return str(kept)
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            shutil.unpack_archive(archive, whole := Path(scratch, "code"))
            with suppress(OSError):  # another process was first
                whole.rename(kept)
        return str(kept)
    except (OSError, RuntimeError):  # there is no home, or it is read-only
        shutil.unpack_archive(archive, scratch := tempfile.mkdtemp(prefix="graphter-code-"))
        return scratch
