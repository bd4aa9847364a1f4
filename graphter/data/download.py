"""A machine's copy of a data set in S3. Its processes share one download."""

import hashlib
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock

from graphter.errors import InputError
from graphter.s3 import S3Path
from graphter.storage import cache_folder

_WANTED = (".h5", ".hdf5", ".txt")


def local_copy(source: S3Path) -> Path:
    files = {file: file.stat() for file in sorted(source.iterdir()) if file.name.lower().endswith(_WANTED)}
    if not files:
        raise InputError(f"data.source: {source} holds no HDF5 files. Give the folder that has ply_data_train0.h5.")
    version = hashlib.sha256(repr(files).encode()).hexdigest()[:16]  # changed objects get a new copy
    folder = cache_folder() / "data" / f"{quote(source.key, safe='')[-200:]}-{version}"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        for file, stat in files.items():
            copy = folder / file.name
            if not copy.exists() or copy.stat().st_size != stat.st_size:
                file.download(folder / ".partial")
                (folder / ".partial").replace(copy)
    return folder
