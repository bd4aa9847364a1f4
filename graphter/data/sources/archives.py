"""A data set in a ZIP or tar file, which is unpacked once for each machine."""

import hashlib
import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path

from filelock import FileLock

from graphter.data.folders.listing import stamp_of
from graphter.errors import InputError
from graphter.io.storage import writable_cache
from graphter.io.text import decoded, encoding_of

MAX_FILES = 10_000_000
_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.xz", ".tar.bz2")
_NAME_IS_UTF8, _IS_ENCRYPTED = 0x800, 0x1  # among a ZIP entry's flags


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(_SUFFIXES) and path.is_file()


def unpacked(archive: Path) -> Path:
    """Unpack an archive into the cache, and return that folder. A changed archive gets a new one."""
    version = hashlib.sha256(repr((archive.resolve(), stamp_of(archive))).encode()).hexdigest()[:16]
    folder = writable_cache("archives") / f"{archive.name[:40]}-{version}"
    with FileLock(f"{folder}.lock"):
        if not folder.is_dir():
            unpack(archive, folder, "Copy or download it again.")
    return folder


def unpack(archive: Path, folder: Path, fix: str) -> None:
    """Make `folder` appear whole or not at all. Nothing is written outside it. `fix` ends any error."""
    partial = folder.with_name(f"{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    try:
        (_unzip if archive.suffix.lower() == ".zip" else _untar)(archive, partial)
        partial.replace(folder)
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, NotImplementedError) as error:
        raise InputError(f"{archive} cannot be unpacked: {' '.join(str(error).split())[:200]}. {fix}") from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _unzip(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as packed:
        members = packed.infolist()
        _check_room(archive, [member.file_size for member in members], folder)
        for member in members:
            if member.flag_bits & _IS_ENCRYPTED:
                raise InputError(f"{archive} needs a password. Unpack it, and give its folder.")
            # macOS and Linux write names in UTF-8 without saying so, and old Windows tools with backslashes.
            if not member.flag_bits & _NAME_IS_UTF8 and encoding_of(name := member.filename.encode("cp437")) == "utf_8":
                member.filename = decoded(name, "utf_8")
            member.filename = member.filename.replace("\\", "/")
            packed.extract(member, folder)


def _untar(archive: Path, folder: Path) -> None:
    with tarfile.open(archive) as packed:
        _check_room(archive, [member.size for member in packed.getmembers()], folder)
        packed.extractall(folder, filter="data")


def _check_room(archive: Path, sizes: list[int], folder: Path) -> None:
    if len(sizes) > MAX_FILES:
        raise InputError(f"{archive} holds {len(sizes):,} files, over the limit of {MAX_FILES:,}. Divide it.")
    if sum(sizes) > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"{archive} unpacks to {sum(sizes) / 1e9:,.1f} GB, and {folder.parent} has {free / 1e9:,.1f} GB free. "
            "Set XDG_CACHE_HOME to another disk."
        )
