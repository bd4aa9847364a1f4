"""A sweep's data in a worker, which keeps it from one trial to the next."""

import socket
from functools import lru_cache

from graphter.config.tree import Config, DataConfig
from graphter.data.dataset import Dataset
from graphter.errors import InputError, UnreachableError
from sweeps.records import Sweep


def data_of(sweep: Sweep, config: Config, with_unlabelled: bool = True) -> Dataset:
    """Checked against what the sweep began with. Checking `data.unlabelled` means reading it."""
    shared = config.data.model_copy(update={"augment": "none"})  # it may be searched, and changes no stored cloud
    return _checked(shared, sweep.inputs["data"], sweep.inputs.get("unlabelled data") if with_unlabelled else None)


@lru_cache(maxsize=2)  # pretraining's clouds, and a probe's if they are larger
def _checked(config: DataConfig, fingerprint: str, unlabelled: str | None) -> Dataset:
    """The driver has read it too, so a fault here is this node's."""
    try:
        data = Dataset(config)
        if data.fingerprint != fingerprint:
            raise InputError(f"{config.source} is not the data that this sweep began with. Restore it.")
        if unlabelled and unlabelled not in data.pretraining_inputs.values():
            raise InputError(f"{config.unlabelled} is not the data that this sweep began with. Restore it.")
    except InputError as error:
        raise UnreachableError(f"On {socket.gethostname()}: {error}") from None
    return data
