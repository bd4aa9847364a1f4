"""A sweep's data in a worker, which keeps it from one trial to the next."""

import socket
from functools import lru_cache

from graphter.config.sections import DataConfig
from graphter.config.tree import Config
from graphter.data.dataset import Dataset
from graphter.errors import InputError, UnreachableError
from sweeps.records import Sweep


def data_of(sweep: Sweep, config: Config) -> Dataset:
    """Open a run's data, and check that it is what the sweep began with."""
    alike = {"augment": "none", "size": "auto", "turns": "half"}  # they may be searched, and change no stored cloud
    shared, inspected = (each.data.model_copy(update=alike) for each in (config, sweep.spec.config()))
    with_unlabelled = shared == inspected  # the fingerprint of `data.unlabelled` is that of its clouds at one size
    return _checked(shared, sweep.inputs["data"], sweep.inputs.get("unlabelled data") if with_unlabelled else None)


@lru_cache(maxsize=2)  # pretraining's clouds, and a probe's if they are larger
def _checked(config: DataConfig, fingerprint: str, unlabelled: str | None) -> Dataset:
    """Open the data. The driver has read it too, so a fault here is this node's."""
    try:
        data = Dataset(config)
        if data.fingerprint != fingerprint:
            raise InputError(f"{config.source} is not the data that this sweep began with. Restore it.")
        if unlabelled and unlabelled not in data.pretraining_inputs.values():
            raise InputError(f"{config.unlabelled} is not the data that this sweep began with. Restore it.")
    except InputError as error:
        raise UnreachableError(f"On {socket.gethostname()}: {error}") from None
    return data
