"""What an encoder costs its user: its size, and the time that it takes for a shape."""

from typing import Any, NamedTuple

import torch

from graphter.bench.timing import seconds_of, threads
from graphter.config.tree import Config, as_probed
from graphter.models.encoder import Encoder
from graphter.models.files import dtype_of
from graphter.runtime import workers
from graphter.runtime.randomness import generator

_CLOUDS_ON_GPU, _TRIES = 32, 5
_NETWORK: dict[str, Any] = dict.fromkeys(("task", "model", "options", "precision", "device"), True)
_NETWORK["data"] = {"points", "features", "align", "turns"}
_known: dict[str, "NetworkCost"] = {}


class NetworkCost(NamedTuple):
    """An encoder's number of parameters, and the seconds in which it embeds a shape."""

    parameters: int
    embed_seconds: float


def network_cost(config: Config) -> NetworkCost:
    """Count the encoder's parameters, and time its embedding of a shape: on one CPU thread, or in a batch on a GPU.

    A process times each network once, so that runs which share it show the same figures.
    """
    config = as_probed(config)
    key = config.model_dump_json(include=_NETWORK)
    if key not in _known:
        _known[key] = _measured(config)
    return _known[key]


@torch.no_grad()
def _measured(config: Config) -> NetworkCost:
    device = workers.pick_device(config.device)
    encoder, count = (
        Encoder(config).to(device, dtype_of(config)).freeze(),
        _CLOUDS_ON_GPU if device.type == "cuda" else 1,
    )
    clouds = torch.rand(count, config.data.points, config.data.channels, generator=generator("cpu", "cost")).to(device)
    with threads(1):
        seconds = min(seconds_of(lambda: encoder.embed(clouds), device) for _ in range(_TRIES))
    return NetworkCost(sum(each.numel() for each in encoder.parameters()), seconds / count)
