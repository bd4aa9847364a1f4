"""Probing: fit a head to an encoder, to measure the encoder and to use it."""

from dataclasses import dataclass
from functools import partial
from os import PathLike

from graphter.config import settings
from graphter.config.members import OF_A_PROBE, check_members, plugin_digests
from graphter.config.run_record import stored_settings
from graphter.config.settings import Tree
from graphter.config.tree import (
    Config,
    ConfigLike,
    as_probed,
    changed_config,
    given_settings,
    load_config,
    load_plugins_of,
    resolved_config,
)
from graphter.data.dataset import LABELLED, Dataset
from graphter.data.folders.listing import note_passed_over
from graphter.errors import InputError
from graphter.evaluation.balance import weighs_classes
from graphter.evaluation.caveats import notes_on_model, notes_on_probe
from graphter.evaluation.features import recalibrated
from graphter.evaluation.scoring import score
from graphter.io.history import Row, read_history, write_history
from graphter.io.results import optional
from graphter.io.storage import Location
from graphter.models.encoder import Encoder
from graphter.models.files import MODEL_FILE, dtype_of, fingerprint, load_encoder, load_model, save_model
from graphter.models.predictor import Predictor, is_fitted_at_once
from graphter.probes.choosing import check_size, scales_for
from graphter.probes.fitting import fit_at_once, folds_for, history_row, validation_answers
from graphter.probes.training import train_head
from graphter.runs import run_folder
from graphter.runs.held_out import after_training, check_held_out, treatment_after, warn_if_seen
from graphter.runs.tracking import Track, Tracked, tracked
from graphter.runtime import workers
from graphter.runtime.memory import reusing_memory
from graphter.runtime.reporter import Reporter
from graphter.training.gpu_memory import memory_advice

RANDOM = "random"
_FREE_AFTER_PRETRAINING = ("data", "probe", "model.k", "seed", "device", "precision")


@dataclass(frozen=True)
class ProbeResult:
    """What `graphter.probe` returns."""

    model: Location
    metrics: dict[str, float]
    folds: int  # of the cross-validation behind the `val/…` metrics; 1 without it
    unscored: dict[str, list[str]]  # by split, the classes that it has no shape of
    copies: dict[str, int]  # by split, the shapes that were left out as copies of ones that the model learns from
    notes: dict[str, str]  # sentences on those, on class weights and on what the probe chose, by label
    tracking: Tracked | None = optional()


def probe(
    encoder: str | PathLike[str],
    config: ConfigLike,
    out: str | PathLike[str],
    reporter: Reporter | None = None,
    *,
    test: bool = False,
    track: Track = False,
) -> ProbeResult:
    """Probe a run's folder, an encoder file or "random" into the folder `out`, or resume the probe that is there.

    `config` changes the settings that the encoder was saved with. The test split is read only with `test`.
    `track` is as for `pretrain`.
    """
    given, folder = load_plugins_of(given_settings(config)), run_folder.local(out)
    trained = None if encoder == RANDOM else open_encoder(encoder, given)
    points = trained.config.probe.points if trained else None
    stored = workers.from_leader(lambda: stored_settings(folder, "probe", given, points))
    config = probe_config(trained, given, stored)
    workers.pick_device(config.device)
    data = Dataset(config.data, reporter)
    folds = folds_for(config, data, trained)
    check_data(trained, config, data, folds, test)
    if workers.is_leader():
        note_passed_over(data.passed_over())
        warn_if_seen(trained, data)
    with run_folder.locked(folder):
        work = partial(run_probe, trained, config, data, folder, reporter or Reporter(), folds=folds, test=test)
        return tracked(work, folder, track)


def open_encoder(path: str | PathLike[str], changes: ConfigLike) -> Encoder:
    """Load the encoder to probe. `model.k` goes to the loader, because the authors' files need it."""
    return load_encoder(path, settings.flat(load_plugins_of(given_settings(changes))).get("model.k"))


def probe_config(trained: Encoder | None, changes: ConfigLike, stored: Tree | None = None) -> Config:
    """Merge the encoder's saved settings, then those of a `stored` probe that is to continue, then `changes`.

    They must not rewrite how the encoder was made.
    """
    if trained is None:
        return as_probed(load_config(stored, changes))
    free = tuple(f"{key}." for key in (*_FREE_AFTER_PRETRAINING, "options"))
    kept = {key: value for key, value in settings.flat(stored or {}).items() if f"{key}.".startswith((*free, "task."))}
    changes = settings.merged(settings.nested(kept), given_settings(changes))
    config = changed_config(trained.config, changes)
    its_own: tuple[str, ...] = (*_FREE_AFTER_PRETRAINING, f"options.{config.probe.kind}")
    its_own = (*its_own, "task") if config.network_task == trained.config.network_task else its_own
    before, after = trained.config.model_dump(), config.model_dump()
    features = ({"data.features": each["data"]["features"]} for each in (before, after))
    if rewritten := settings.differences(before, after, its_own) or settings.differences(*features):  # type: ignore[arg-type]
        raise InputError(f"A probe cannot change how its encoder was made: {rewritten}. Leave that setting out.")
    check_members(config, OF_A_PROBE)
    given = settings.flat(changes)
    if config.data.source != trained.config.data.source and "data.treatment" not in given:
        config = resolved_config(config.model_dump(), {"data.treatment": treatment_after(trained, config.data)})
    if config.task == "regression" != trained.config.task and "probe.c" not in given:
        config = resolved_config(config.model_dump(), {"probe.c": "auto"})
    if trained.config.data.treatment == 1 and "probe.balance" not in given:  # its record predates that key
        config = resolved_config(config.model_dump(), {"probe.balance": "auto"})
    return as_probed(config)


def check_data(trained: Encoder | None, config: Config, data: Dataset, folds: int, test: bool) -> None:
    """Check and read all that the probe will need, so that bad data is found before any work is done."""
    cross_validates = folds > 1 and is_fitted_at_once(config)
    check_labels(config, data, cross_validates)
    check_held_out(trained, data)
    for split in ("train", LABELLED if cross_validates else "val", *["test"] * test):
        data.load(split)


def check_labels(config: Config, data: Dataset, cross_validates: bool) -> None:
    """Check that the data has the labels that the probe needs. This reads no clouds."""
    source = data.config.source
    if config.task == "segmentation" and data.parts is None:
        raise InputError(
            f"task=segmentation needs part labels, and none were found in {source}. "
            "Name their field or column with data.part_field."
        )
    if not data.classes:
        raise InputError(
            f"{source} has no labels, which a probe needs. Give data.labels=FILE, or a data.source with a folder "
            "for each class. Only `graphter pretrain` does without."
        )
    data.require("train")
    if not cross_validates:
        data.require("val")
    if config.task == "classification" and len(data.labels("train").unique()) < 2:
        raise InputError(
            f"The training shapes of {source} are all of one class. Give two, or use task=segmentation for parts."
        )
    if config.task == "regression" and len(data.targets("train").unique()) < 2:
        raise InputError(f"The training shapes of {source} all have the same number, so there is nothing to predict.")
    check_size(config, data)
    if len(data.labelled(config.probe.label_fraction, config.seed)) < 2:
        raise InputError(f"A probe needs two labelled shapes of {source}. Raise probe.label_fraction.")


@memory_advice("probe.batch_size")
@reusing_memory()
def run_probe(
    trained: Encoder | None,
    config: Config,
    data: Dataset,
    folder: Location,
    reporter: Reporter,
    *,
    folds: int,
    test: bool = False,
    calibrated: bool = False,
) -> ProbeResult:
    """Fit the probe unless `folder` holds it already. Without `trained`, the encoder is an untrained one.

    `calibrated` says that `trained` comes straight from a pretraining with these settings, which recalibrated it.
    """
    path = folder / MODEL_FILE
    inputs = {**data.inputs, "encoder": RANDOM if trained is None else fingerprint(trained)}
    inputs |= plugin_digests(config, OF_A_PROBE)
    workers.from_leader(lambda: run_folder.claim(folder, "probe", config, inputs, ("transform", "pretrain")))
    model = workers.from_leader(lambda: load_model(path) if path.exists() else None)
    if model is None:
        fitted = _fit(encoder_for(trained, config, data, reporter, calibrated), data, folds, folder, reporter)
        workers.from_leader(lambda: save_model(fitted, path))
        model = fitted
    last_row = _last_row(model, data, folds, folder, reporter)
    metrics = {name: value for name, value in last_row.items() if name.startswith("val/")}
    if test:
        metrics |= score(model.to(workers.pick_device(config.device)), data.load("test"), "test", reporter)
    folds = int(last_row.get("folds", 1))
    unscored, copies, notes = notes_on_probe(config, data, folds, test)
    if "c" in last_row:
        notes["Penalty"] = f"cross-validation chose probe.c={last_row['c']:g}"
    return ProbeResult(path, metrics, folds, unscored, copies, notes | notes_on_model(model))


def _last_row(model: Predictor, data: Dataset, folds: int, folder: Location, reporter: Reporter) -> Row:
    """Return the finished probe's validation scores. If metrics.jsonl has lost them, they are measured again."""
    probe, rows = model.config.probe, workers.from_leader(lambda: read_history(folder))
    epoch, folds = (1, folds) if is_fitted_at_once(model.config) else (probe.epochs, 1)
    if not rows or rows[-1]["epoch"] != epoch:
        found = validation_answers(model.to(workers.pick_device(model.config.device)), data, folder, reporter)
        rows.append(history_row(found, epoch, folds))
        workers.from_leader(lambda: write_history(folder, rows))
    return rows[-1]


def encoder_for(
    trained: Encoder | None, config: Config, data: Dataset, reporter: Reporter, calibrated: bool
) -> Encoder:
    """Return the frozen copy that is scored: on the device, with these settings and this data's statistics."""
    encoder = Encoder(config).to(dtype_of(config))
    if trained is not None:
        encoder.load_state_dict(trained.state_dict())
        encoder.pretraining = trained.pretraining
    encoder.preprocessing = data.preprocessing
    encoder.to(workers.pick_device(config.device)).freeze()
    recalibrates = config.probe.recalibrate and not calibrated
    return recalibrated(encoder, data.load("train").points, reporter) if recalibrates else encoder


def _fit(encoder: Encoder, data: Dataset, folds: int, folder: Location, reporter: Reporter) -> Predictor:
    config = encoder.config
    split = LABELLED if folds > 1 and is_fitted_at_once(config) else "train"
    size_scale, value_scale = scales_for(encoder, data, split, reporter)
    model = Predictor(encoder, data.classes, data.parts if config.task == "segmentation" else None, size_scale).eval()
    model.value_scale, model.part_field = value_scale, data.source.part_field
    model.fitted_on, model.balanced = data.fingerprint, weighs_classes(config, data)
    if is_fitted_at_once(config):
        fit_at_once(model, data, folds, folder, reporter)
    else:
        train_head(model, data, folder, reporter)
    if model.finetunes:
        epochs = encoder.pretraining.epochs if encoder.pretraining else 0
        encoder.pretraining = after_training(encoder.pretraining, data, epochs, with_labels=True)
    return model
