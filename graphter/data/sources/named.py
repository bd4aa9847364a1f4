"""Public data sets that are downloaded by name, once for each machine."""

import logging
import os
import zipfile
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from filelock import FileLock

from graphter.data.sources.archives import unpack
from graphter.errors import UnreachableError
from graphter.io.storage import cache_folder, writable_cache
from graphter.runtime.reporter import Reporter

_HUB = "https://huggingface.co/datasets/{}/resolve/main"
_ORIGINAL_HOST = "https://shapenet.cs.stanford.edu/media"  # often down, so it comes last
_PATIENCE_SECONDS = 20


class _Archive(NamedTuple):
    title: str
    file: str
    megabytes: int
    sha256: str
    mirrors: tuple[str, ...]
    is_the_only_form: bool = True  # whether the mirrors that a user names must have the same checksum


_ARCHIVES = {
    "modelnet40": _Archive(
        "ModelNet40",
        "modelnet40_ply_hdf5_2048.zip",
        416,
        "f01b8189281fae5790e39deb9f3eca86e446b771bdc665c6ad05f28d039b20e7",
        (_HUB.format("Msun/modelnet40"),),  # the checksum is known for this copy alone
        is_the_only_form=False,
    ),
    "shapenetpart": _Archive(
        "ShapeNet-Part",
        "shapenetcore_partanno_segmentation_benchmark_v0_normal.zip",
        707,
        "0e26411700bae2da38ee8ecc719ba4db2e6e0133486e258665952ad5dfced0fe",
        (_HUB.format("cminst/ShapeNet"), _HUB.format("wangps/shapenet_segmentation"), _ORIGINAL_HOST),
    ),
}


def is_downloaded(name: str) -> bool:
    return (cache_folder() / "downloads" / name).is_dir()


def folder_of(name: str, reporter: Reporter) -> Path:
    archive, home = (
        _ARCHIVES[name],
        cache_folder() / "downloads" if is_downloaded(name) else writable_cache("downloads"),
    )
    folder, file = home / name, home / archive.file
    if not folder.is_dir():
        with FileLock(home / f"{name}.lock"):
            if not folder.is_dir():
                if not file.is_file():
                    _download(archive, file, reporter)
                unpack(file, folder, "Delete it, and it is downloaded again.")
    return folder


def _download(archive: _Archive, file: Path, reporter: Reporter) -> None:
    import pooch

    logging.getLogger("graphter").warning(
        f"Downloading {archive.title} ({archive.megabytes} MB) to {file.parent}. "
        "It is for non-commercial research only."
    )
    pooch.get_logger().setLevel(logging.WARNING)
    download = pooch.HTTPDownloader(progressbar=_Progress(reporter), chunk_size=1 << 20, timeout=_PATIENCE_SECONDS)
    failures = []
    for mirror in os.environ.get("GRAPHTER_MIRRORS", "").split() or archive.mirrors:
        sha256 = archive.sha256 if archive.is_the_only_form or mirror.rstrip("/") in archive.mirrors else None
        try:
            pooch.retrieve(f"{mirror.rstrip('/')}/{archive.file}", sha256, file.name, file.parent, downloader=download)
        except OSError as error:
            status = getattr(getattr(error, "response", None), "status_code", None)
            failure = f"answered {status}" if status else error.strerror or "could not be reached"
        except ValueError:
            failure = "sent a file with another checksum"
        else:
            if zipfile.is_zipfile(file):
                return
            file.unlink()
            failure = "sent something else"
        failures.append(f"{urlsplit(mirror).hostname}: {failure}")
    raise UnreachableError(
        f"{archive.title} could not be downloaded ({'; '.join(failures)}).\n"
        f"Put a copy of its archive at {file}, or give its folder as data.source."
    )


class _Progress:
    """What pooch needs of a progress bar. It counts MiB."""

    total = 0

    def __init__(self, reporter: Reporter) -> None:
        self._reporter, self._done = reporter, 0

    def update(self, size: int) -> None:
        self._done += size
        self._reporter.progress("downloading", min(self._done, self.total) >> 20, self.total >> 20)

    def reset(self) -> None:
        self._done = 0

    close = reset
