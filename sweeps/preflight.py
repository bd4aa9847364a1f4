"""What can be found wrong with a spec's data before Ray starts."""

from typing import Any

from graphter.data.dataset import describe
from graphter.models.files import load_encoder
from graphter.training import probing
from sweeps.pruning import probe_epochs
from sweeps.spec import Spec


def inspect(spec: Spec) -> tuple[dict[str, str], dict[str, Any], list[int]]:
    """The fingerprints of the sweep's inputs, a description of its data, and the epochs at which its trials probe."""
    config = spec.config()
    encoder = load_encoder(spec.encoder, config.model.k) if spec.encoder else None
    data = probing.load_probe_data(encoder, config, test=bool(spec.paper or spec.finalists))
    if spec.finalists:
        probing.check_data(encoder, spec.config(final_seed=config.seed), data)
    inputs = {"data": data.fingerprint} | ({"encoder": probing.fingerprint(encoder)} if encoder else {})
    return inputs, describe(data.source), probe_epochs(spec, data.sizes["train"])
