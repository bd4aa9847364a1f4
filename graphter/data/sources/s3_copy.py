"""A machine's copy of a data set in S3. Its processes share one download."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock

from graphter.errors import InputError
from graphter.io.s3 import S3Path
from graphter.io.storage import replacing, writable_cache

_THREADS = 8


def local_copy(source: S3Path) -> Path:
    """Copy a folder or a file from S3 into the cache, and return its path there."""
    is_file = source.is_file()
    home, files = (source.parent, {source: source.stat()}) if is_file else (source, source.files())
    if not files:
        raise InputError(f"{source} holds no files. Give a folder of shapes, or a prepared file.")
    version = hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()[:16]  # changed objects get a new copy
    folder = writable_cache("data") / f"{quote(source.key, safe='')[-200:]}-{version}"
    folder.mkdir(parents=True, exist_ok=True)

    def fetch(file: S3Path) -> None:
        copy = folder / file.key.removeprefix(f"{home.key}/")
        if not copy.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{file} has a name that no folder could hold. Rename it.")
        if not copy.exists() or copy.stat().st_size != files[file].st_size:
            copy.parent.mkdir(parents=True, exist_ok=True)
            with replacing(copy) as partial:
                file.download(partial)

    with FileLock(folder / ".lock"), ThreadPoolExecutor(_THREADS) as threads:
        list(threads.map(fetch, files))
    return folder / source.name if is_file else folder
