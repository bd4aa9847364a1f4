"""Files that torch wrote before its release 1.6, as the authors' checkpoints are.

Today's torch reads those only if it may run code from them. Such a file has five pickles: three of preamble, the
content, and the keys of its storages. Then comes each storage's length, and its bytes.
"""

import io
import pickle
from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor

_MAGIC = pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)
_DTYPES = {"Float": torch.float32, "Double": torch.float64, "Half": torch.float16, "Long": torch.int64}


def is_old(content: bytes) -> bool:
    return content.startswith(_MAGIC)


def read_old(content: bytes) -> Any:
    """Return the file's tensors within their plain containers. Anything else in it, or any damage, is an error."""
    stream, storages = io.BytesIO(content), dict[str, Tensor]()

    class Reader(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            known: dict[str, Any] = {f"torch.{kind}Storage": dtype for kind, dtype in _DTYPES.items()}
            known["collections.OrderedDict"] = OrderedDict
            known["torch._utils._rebuild_tensor_v2"] = lambda own, start, size, strides, *_: Tensor.as_strided(
                own, size, strides, start
            )
            return known[f"{module}.{name}"]

        def persistent_load(self, reference: Any) -> Tensor:
            _, dtype, key, _device, count, view = reference
            if view or count * dtype.itemsize > len(content):
                raise ValueError("a storage is not in the file")
            if key not in storages:
                storages[key] = torch.empty(count, dtype=dtype, device="cpu")
            return storages[key]

    *_, found, keys = [Reader(stream).load() for _ in range(5)]
    for storage in map(storages.pop, keys):
        count = int.from_bytes(stream.read(8), "little")
        if count != len(storage) or stream.readinto(storage.numpy().data) != storage.nbytes:
            raise ValueError("a storage is cut short")
    if storages:
        raise ValueError("a storage is missing")
    return found
