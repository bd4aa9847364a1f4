"""`graphter-sweep promote`: registering a trial or a local run that no sweep chose."""

from graphter.config import settings
from graphter.config.members import plugin_digests
from graphter.config.tree import WHERE_UNRECORDED
from graphter.errors import InputError
from graphter.io.history import METRICS_FILE, read_history
from graphter.io.storage import Location
from graphter.models.files import ENCODER_FILE, MODEL_FILE, fingerprint, load_encoder, load_model
from graphter.runs.run_folder import inputs_of
from sweeps.config.spec import METRICS
from sweeps.records import Run, Sweep
from sweeps.tracking import syncing
from sweeps.tracking.client.registry import register
from sweeps.tracking.client.runs import Runs
from sweeps.tracking.model_entry import ModelEntry, digest, from_trial, measure_of
from sweeps.tracking.store import Store
from sweeps.tracking.views import PARENT, RunContent, RunView, curves


def promote_trial(sweep: Sweep, trial: Run, name: str, store: Store) -> syncing.Promotion:
    has_its_model = trial.state == "complete" or (trial.state in ("paused", "pruned") and trial.role is None)
    if not (trial.pretrains and has_its_model):
        raise InputError(
            f"{sweep.folder(trial)} is not a finished trial. Give the folder of a complete, paused or pruned one."
        )
    syncing.sync(sweep, store)
    with syncing.plain_errors(store):
        runs = Runs(store, sweep.spec.name, sweep.id)
        runs.sync([])
        return _register(runs, name, from_trial(sweep, trial), store)


def promote_run(folder: Location, name: str, store: Store) -> syncing.Promotion:
    entry, history = _from_run(folder), read_history(folder)
    times = [row["time"] for row in history] or [entry.encoder.stat().st_mtime]
    content = RunContent(
        name=f"promoted: {folder.name}",
        started=times[0],
        ended=times[-1],
        params=dict(entry.settings),
        points=curves(folder),
        tags={"state": "complete", "folder": str(folder), "data": entry.data},
    )
    with syncing.plain_errors(store):
        runs = Runs(store, name, entry.owner)
        runs.sync([RunView(PARENT, content, lambda: content)])
        return _register(runs, name, entry, store)


def _register(runs: Runs, name: str, entry: ModelEntry, store: Store) -> syncing.Promotion:
    with store.writing():
        model_uri, predictor_uri = register(runs, name, entry)
    return syncing.Promotion(name, model_uri, predictor_uri, store.public_uri)


def _as_first_recorded(flat: settings.Tree) -> settings.Tree:
    """Drop the keys that an older run's record lacks, so that promoting it again finds its version."""
    later = WHERE_UNRECORDED | dict.fromkeys(f"data.{role}_column" for role in ("file", "label", "split"))
    later |= {"data.size": "auto", "data.part_field": None, "data.ignore_part": None}  # as an older file is loaded
    return {key: value for key, value in flat.items() if (key, value) not in later.items()}


def _from_run(folder: Location) -> ModelEntry:
    inputs, history = inputs_of(folder), read_history(folder)
    model = load_model(folder) if (folder / MODEL_FILE).is_file() else None
    encoder = model.encoder if model else load_encoder(folder)
    flat, metric = (
        settings.flat(encoder.config.model_dump()),
        METRICS[encoder.config.task][bool(model and model.balanced)],
    )
    if changed := [name for name, now in plugin_digests(encoder.config).items() if inputs.get(name, now) != now]:
        raise InputError(f"The {changed[0]} has changed since {folder} was made. Give --plugin the file as it was.")
    if not history and (model or not encoder.pretraining or encoder.pretraining.epochs):  # a budget may end the first
        raise InputError(f"{folder} has lost its {METRICS_FILE}. Repeat the command that made it, which restores that.")
    last = history[-1] if history else {}
    score = last.get(metric)
    return ModelEntry(
        owner=digest((fingerprint(model or encoder), _as_first_recorded(flat))),
        key=PARENT,
        title=f"the run {folder.name}",
        encoder=folder / (MODEL_FILE if model else ENCODER_FILE),
        model=folder / MODEL_FILE if model else None,
        settings=flat,
        data=inputs["data"],
        classes=model.classes if model else [],
        findings={
            "Validation": "not measured; promote a probe's folder for that"
            if score is None
            else f"{score:.2%} ({metric[4:]}), from one run"
        },
        score=score,
        measure=measure_of(metric, flat, inputs["data"], int(last.get("folds", 1))),
    )
