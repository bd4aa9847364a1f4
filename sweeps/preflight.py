"""What can be found wrong with a spec's data before Ray starts."""

from typing import Any, NamedTuple

from graphter.data.dataset import Dataset
from graphter.data.info import describe
from graphter.models.files import fingerprint, load_encoder
from graphter.reporter import Reporter
from graphter.training import pretraining, probing
from graphter.training.exposure import note_exposure
from graphter.training.linear_probe import folds_for
from sweeps.pruning import probe_epochs
from sweeps.spec import Spec


class Findings(NamedTuple):
    inputs: dict[str, str]  # fingerprints
    data: dict[str, Any]  # a description
    probe_epochs: list[int]
    folds: int  # of the linear probes' cross-validation; 1 without it


def inspect(spec: Spec, reporter: Reporter | None = None) -> Findings:
    config = spec.config()
    encoder = load_encoder(spec.encoder, config.model.k) if spec.encoder else None
    data = Dataset(config.data, reporter)
    if encoder:
        inputs, shapes = {"data": data.fingerprint, "encoder": fingerprint(encoder)}, data.sizes.get("train", 0)
    else:
        inputs, encoder = pretraining.inputs_of_pretraining(config, data)
        shapes = len(data.pretraining_clouds)
    folds = folds_for(config, data, encoder)
    if spec.probes:
        probing.check_data(encoder, config, data, folds, test=bool(spec.paper or spec.finalists))
        note_exposure(encoder, data)
    for probe in [{}, *spec.finalists.compare] if spec.finalists else []:
        final = spec.config(final_seed=config.seed, probe=probe)
        folds_for(final, data, encoder)
        probing.check_data(encoder, final, data, final.probe.folds or folds, test=True)
    return Findings(inputs, describe(data.source), probe_epochs(spec, shapes), folds)
