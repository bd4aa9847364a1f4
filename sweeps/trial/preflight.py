"""Reading a spec's data before Ray starts, to find what is wrong with it and to settle what all trials share."""

from functools import cache
from typing import Any, NamedTuple

from graphter.config.tree import Config, as_probed
from graphter.data.dataset import Dataset
from graphter.data.folders.listing import note_passed_over
from graphter.data.info import describe
from graphter.errors import InputError
from graphter.evaluation.caveats import notes_on_probe
from graphter.models.encoder import Encoder
from graphter.models.files import fingerprint, load_encoder
from graphter.models.predictor import is_fitted_at_once
from graphter.probes.fitting import folds_for
from graphter.runs import pretraining, probing
from graphter.runs.held_out import warn_if_seen
from graphter.runtime.reporter import Reporter
from sweeps.config.spec import Spec
from sweeps.search.pruners import probe_epochs

FEWEST_FOLDS = 3  # with two, the validation score would be that of half the labels


class Inspection(NamedTuple):
    """What a sweep records about its inputs when it begins."""

    inputs: dict[str, str]  # fingerprints
    data: dict[str, Any]  # a description
    probe_epochs: list[int]
    folds: int  # of the linear probes' cross-validation; 1 without it


def inspect(spec: Spec, reporter: Reporter | None = None) -> Inspection:
    config = spec.config()
    encoder = load_encoder(spec.encoder, config.model.k) if spec.encoder else None
    data = Dataset(config.data, reporter)
    if encoder:
        inputs, shapes = {"data": data.fingerprint, "encoder": fingerprint(encoder)}, data.sizes.get("train", 0)
    else:
        inputs, encoder = pretraining.inputs_of_pretraining(config, data)
        shapes = len(data.pretraining_clouds)
    inputs |= spec.plugin_digests()
    if not data.classes and spec.survivor and not (spec.space or spec.finalists or spec.encoder):
        data.with_points(as_probed(spec.config(probe=spec.survivor.probe)).data.points)
        note_passed_over(data.passed_over(with_unlabelled=True))
        facts: dict[str, Any] = {"labelled": False, "survivor_folds": 1}
        return Inspection(inputs, describe(data.source) | facts, probe_epochs(spec, shapes), 1)
    folds, data_with = folds_for(config, data, encoder), cache(data.with_points)
    # Each way of probing that the search may choose is checked, with the other keys at one of their values.
    variants = [config]
    for key in spec.space.keys() & {"probe.kind", "probe.points", "data.size", "data.features"}:
        variants += [spec.config({key: value}) for value in spec.values_of(key)]
    fitted_at_once = set(map(is_fitted_at_once, variants))
    if len(fitted_at_once) > 1 and folds > 1:  # the two sorts would be scored on different shapes
        if config.probe.folds:
            raise InputError(
                "A probe that is trained by SGD cannot be cross-validated beside others. Use probe.folds=1."
            )
        folds = 1

    def check_probe(wanted: Config, test: bool) -> None:
        probed = as_probed(wanted)
        own = data_with(probed.data.points)
        if probed.data.features != config.data.features:
            own = Dataset(probed.data, reporter)
        folds_for(probed, own, encoder)
        probing.check_data(encoder, probed, own, probed.probe.folds or folds, test)

    for variant in variants:
        check_probe(variant, test=bool(spec.paper or spec.finalists))
    for probe in [{}, *spec.finalists.compare] if spec.finalists else []:
        check_probe(spec.config(final_seed=config.seed, probe=probe), test=True)
    tests = bool(spec.paper or spec.finalists or (spec.survivor and data.sizes.get("test")))
    if spec.survivor:
        check_probe(spec.config(probe=spec.survivor.probe), tests)
    note_passed_over(data.passed_over(with_unlabelled=not spec.encoder))
    warn_if_seen(encoder, data)
    *_, notes = notes_on_probe(config, data, folds, tests)
    facts = {"imbalanced": config.task == "classification" and data.is_imbalanced, "notes": notes}
    facts["cross_validates"] = all(fitted_at_once)
    facts["survivor_folds"] = survivor_folds(spec, folds, encoder)
    return Inspection(inputs, describe(data.source) | facts, probe_epochs(spec, shapes), folds)


def survivor_folds(spec: Spec, folds: int, encoder: Encoder | None) -> int:
    """Choose the folds of the survivor's probe. With several, its head is fitted on validation shapes too."""
    config = spec.config(probe=spec.survivor.probe if spec.survivor else None)
    saw_labels = encoder and encoder.pretraining and encoder.pretraining.saw_labels
    return config.probe.folds or (max(folds, FEWEST_FOLDS) if is_fitted_at_once(config) and not saw_labels else 1)
