"""features.npz: the file that `embed` writes and `similar` searches."""

import struct
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from graphter.clouds.formats.npy import mapped_array
from graphter.clouds.geometry import MalformedError, naming
from graphter.clouds.reading import parsing
from graphter.errors import InputError
from graphter.io.storage import Format, replacing
from graphter.models.encoder import Encoder
from graphter.models.files import fingerprint

_FEATURES = Format("graphter.features", 1)
_LOCAL_HEADER = struct.Struct("<26xHH")  # of a ZIP file's member: the lengths of its name and of its extra field


def check_output(path: Path) -> None:
    """Only an earlier result may be replaced: any other .npz file may be the user's data."""
    if path.suffix.lower() != ".npz":
        raise InputError(f"--out {path} is not allowed. Give a file that ends in .npz.")
    if path.is_dir() or (path.exists() and path.stat().st_size and "features.npy" not in _members(path)):
        raise InputError(f"{path} exists and holds no features, so it is not replaced. Choose another --out.")


def write(path: Path, content: dict[str, Any]) -> None:
    with replacing(path) as partial, partial.open("wb") as stream:
        np.savez(stream, **_FEATURES.stamp(content))


def opened(path: Path, encoder: Encoder) -> dict[str, Any]:
    """Return the arrays of an index that this encoder made. They stay on the disk until they are read."""
    with naming(path), parsing("NPZ"):
        if not {"features.npy", "names.npy", "format.npy"} <= set(_members(path)):
            raise MalformedError("it is not a file of features. Make one with `graphter embed`")
        with zipfile.ZipFile(path) as archive:
            stored = {each.filename.removesuffix(".npy"): _array(path, archive, each) for each in archive.infolist()}
        _FEATURES.check({key: stored[key].item() for key in ("format", "version")}, path)
        check_index(stored, encoder)
    return stored


def check_index(stored: dict[str, Any], encoder: Encoder) -> None:
    if stored.get("points") is not None:
        raise MalformedError("it has each point's features. Embed again without --per-point")
    if str(stored["encoder"]) != identity(encoder):
        raise MalformedError("another encoder made it, so its features do not compare. Embed with this one")
    if len(stored["features"]) != len(stored["names"]):
        raise MalformedError(f"it has {len(stored['features']):,} features for {len(stored['names']):,} names")


def identity(encoder: Encoder) -> str:
    """Return a text that is equal for encoders whose embeddings compare."""
    treatment, data = encoder.preparation.treatment if encoder.preprocessing else 1, encoder.config.data
    network = f"{fingerprint(encoder)}, k={encoder.config.model.k}, {data.points} points"
    network += f", treatment {treatment}" * (treatment > 1) + f", align {data.align}" * (data.align != "none")
    return network + "".join(f", {name}" for name in data.features)


def _array(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Any:
    if member.compress_type != zipfile.ZIP_STORED or member.file_size < 1 << 20:
        with archive.open(member) as packed:
            return np.lib.format.read_array(packed)
    with path.open("rb") as stream:
        stream.seek(member.header_offset)
        stream.seek(sum(_LOCAL_HEADER.unpack(stream.read(_LOCAL_HEADER.size))), 1)
        return mapped_array(stream)


def _members(path: Path) -> list[str]:
    if not zipfile.is_zipfile(path):
        return []
    with zipfile.ZipFile(path) as archive:
        return archive.namelist()
