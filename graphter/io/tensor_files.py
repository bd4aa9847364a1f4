"""Reading and writing torch files. Reading never runs code from the file."""

import io
import zipfile
from collections.abc import Mapping
from typing import Any

import torch

from graphter.errors import InputError
from graphter.io.old_tensor_files import is_old, read_old
from graphter.io.storage import Location, write_atomically


def write_tensors(path: Location, content: Mapping[str, Any]) -> None:
    buffer = io.BytesIO()  # torch would report a full disk as an obscure failure of its zip writer
    torch.save(content, buffer)
    write_atomically(path, buffer.getbuffer())


def read_tensors(path: Location, fix: str, verify: bool = False) -> Any:
    """Read a file of tensors. `verify` also compares the checksums, which torch writes but does not read."""
    stream = io.BytesIO(content := path.read_bytes())
    try:
        if verify and zipfile.ZipFile(stream).testzip():
            raise zipfile.BadZipFile
        stream.seek(0)
        return read_old(content) if is_old(content) else torch.load(stream, map_location="cpu", weights_only=True)
    except Exception:  # a damaged file can fail in any of pickle's, zip's or torch's ways
        raise InputError(f"{path} is damaged, or is not a file of weights. {fix}") from None
