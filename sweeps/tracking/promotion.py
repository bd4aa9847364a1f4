"""`graphter-sweep promote`: registering a trial or a local run that no sweep chose."""

from graphter.errors import InputError
from graphter.io.storage import Location
from sweeps.records import Run, Sweep
from sweeps.tracking import local_runs, syncing
from sweeps.tracking.client.descriptions import describe_all
from sweeps.tracking.client.experiment import Experiment
from sweeps.tracking.client.models import Models
from sweeps.tracking.client.registry import register
from sweeps.tracking.client.runs import Runs
from sweeps.tracking.client.tracker import Tracker
from sweeps.tracking.model_entry import ModelEntry, from_trial
from sweeps.tracking.store import Store
from sweeps.tracking.views import can_be_promoted


def promote_trial(sweep: Sweep, trial: Run, name: str, store: Store) -> syncing.Promotion:
    if not can_be_promoted(trial):
        raise InputError(
            f"{sweep.folder(trial)} is not a finished trial. Give the folder of a complete, paused or pruned one."
        )
    if deleted := syncing.sync(sweep, store).deleted:
        raise InputError(f"Sweep {sweep.spec.name} is not in MLflow, since {deleted}.")
    with syncing.plain_errors(store):
        tracker = Tracker(sweep, store)
        promotion = _register(tracker.experiment, tracker.runs, name, from_trial(sweep, trial))
    syncing.sync(sweep, store)  # the winner's address may have changed
    return promotion


def promote_run(folder: Location, name: str, store: Store) -> syncing.Promotion:
    entry = local_runs.entry_of(folder)
    started = entry.encoder.stat().st_mtime  # unless its history tells of an earlier time
    view = local_runs.view_of(folder, f"promoted: {folder.name}", {"state": "complete"}, started, entry, {})
    with syncing.plain_errors(store):
        runs = Runs(experiment := Experiment(store, name, entry.owner), anew=True)
        runs.sync(filter(None, [view]))
        return _register(experiment, runs, name, entry)


def _register(experiment: Experiment, runs: Runs, name: str, entry: ModelEntry) -> syncing.Promotion:
    with experiment.store.writing():
        models = Models(experiment, runs, anew=True)
        found = register(experiment, models, name, entry, anew=True)
        experiment.save_marks()
        describe_all(experiment, models)
    assert found.model_uri
    return syncing.Promotion(name, found.model_uri, found.predictor_uri, experiment.store.public_uri)
