"""Embedding each cloud once for each encoder, whatever is fitted or scored on it later."""

import hashlib
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from graphter.data.streaming import Clouds
from graphter.errors import InputError
from graphter.evaluation.features import in_batches
from graphter.io.storage import writable_cache
from graphter.io.tensor_files import read_tensors, write_tensors
from graphter.models.encoder import Encoder
from graphter.models.files import fingerprint
from graphter.runtime.randomness import generator
from graphter.runtime.reporter import Reporter

KEPT_BYTES = 1 << 31


def embedded(
    encoder: Encoder,
    clouds: Clouds,
    reporter: Reporter,
    stage: str,
    posed: Callable[[Tensor, Tensor], Tensor] = lambda batch, _indices: batch,
) -> Tensor:
    """Return a frozen encoder's vectors, as `describe` gives them, from a cache on disk for clouds that it has seen.

    `posed` may change a batch first, given its indices. Nothing is lost without the cache, so files that cannot be
    read or written are passed over.
    """
    device, name = next(encoder.parameters()).device, _identity(encoder, clouds.shape[1])
    known = dict(_stored(name))
    new: dict[str, int] = {}

    def embed(indices: Tensor) -> Tensor:
        batch = posed(clouds[indices], indices)
        digests = [_digest(cloud) for cloud in batch.cpu()]
        missing = [place for place, digest in enumerate(digests) if digest not in known]
        new.update((digests[place], int(indices[place])) for place in missing)
        if len(missing) == len(batch):
            return encoder.describe(batch.to(device))
        others = iter(encoder.describe(batch[missing].to(device)) if missing else ())
        return torch.stack([known[digest].to(device) if digest in known else next(others) for digest in digests])

    found = in_batches(embed, clouds, device, reporter, stage)
    if new and len(new) * found[0].nbytes <= KEPT_BYTES:
        with suppress(OSError):
            _store(name, {"clouds": list(new), "embeddings": found[list(new.values())].cpu()})
    return found


@torch.no_grad()
def _identity(encoder: Encoder, points: int) -> str:
    """Name an encoder by its weights and by one of its answers, which shows any change of settings or of code."""
    trial = torch.rand(1, points, encoder.config.data.channels, generator=generator("cpu", "identity")) - 0.5
    return f"{fingerprint(encoder)}-{_digest(encoder.describe(trial.to(next(encoder.parameters()).device)).cpu())}"


def _digest(values: Tensor) -> str:
    return hashlib.sha256(values.contiguous().view(torch.uint8).numpy().data).hexdigest()[:32]


def _stored(name: str) -> Iterator[tuple[str, Tensor]]:
    for path in _files(f"{name}-*.pt"):
        with suppress(OSError, InputError):
            content = read_tensors(path, "", verify=True)
            path.touch()
            yield from zip(content["clouds"], content["embeddings"], strict=True)


def _store(name: str, content: dict[str, object]) -> None:
    """Write a new file, so that processes need no lock, and remove those that were used longest ago."""
    write_tensors(writable_cache("embeddings") / f"{name}-{uuid.uuid4().hex}.pt", content)
    total = 0
    for stat, path in sorted(((path.stat(), path) for path in _files("*.pt")), key=lambda each: -each[0].st_mtime):
        total += stat.st_size
        if total > KEPT_BYTES:
            path.unlink(missing_ok=True)


def _files(pattern: str) -> list[Path]:
    with suppress(OSError):
        return list(writable_cache("embeddings").glob(pattern))
    return []
