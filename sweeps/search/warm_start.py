"""Warm starts: copying those finished trials of an earlier sweep that are trials of this one too."""

from typing import NamedTuple

from graphter.config import settings
from graphter.config.tree import PLACES
from graphter.errors import InputError
from graphter.io.storage import Location, entries, locate, write_atomically
from sweeps.analysis.ranking import survivor_in
from sweeps.config import space
from sweeps.config.spec import Spec
from sweeps.records import Survivor, Sweep, Trial

_MAY_DIFFER = ("device", "probe.folds", *PLACES)


class EarlierTrial(NamedTuple):
    sweep: Sweep
    trial: Trial
    params: space.Params  # its setting in the new sweep's space


def find(spec: Spec, inputs: dict[str, str], folds: int, storage: Location) -> list[EarlierTrial]:
    """List the trials to copy from the sweeps in `search.start_from`.

    Raises:
        InputError: If one has no trial that compares, or is missing when the new sweep first starts.
    """
    found, own = [], storage / spec.name
    folds = Sweep.open(own).folds if Sweep.is_at(own) else folds
    for source in spec.search.start_from if spec.search else []:
        if isinstance(source, str):
            folder = locate(source, "search.start_from") if "/" in source else storage / source
            if Sweep.is_at(folder):
                found += _comparable(spec, inputs, folds, Sweep.open(folder))
            elif not Sweep.is_at(own):
                raise InputError(f"search.start_from: {folder} is not a sweep. Give a sweep's name or folder.")
    return found


def copy_in(sweep: Sweep, earlier_trials: list[EarlierTrial]) -> None:
    """Copy trials into a sweep, without their checkpoints. A setting that the sweep has already is left out."""
    if survivor_in(trials := sweep.trials()):
        return
    tried = {sweep.spec.experiment(trial.params) for trial in trials}
    number = sweep.next_number()
    for earlier, trial, params in earlier_trials:
        if sweep.spec.experiment(params) not in tried:
            tried.add(sweep.spec.experiment(params))
            origin = f"{earlier.spec.name}/{trial.key}"
            state = "pruned" if trial.state == "paused" else trial.state  # it has no checkpoint to go on from
            changes = {"number": number, "params": params, "state": state, "imported_from": origin}
            copy = trial.model_copy(update=changes)
            _copy_results(earlier.folder(trial), sweep.folder(copy))
            sweep.write(copy)
            number += 1


def _comparable(spec: Spec, inputs: dict[str, str], folds: int, earlier: Sweep) -> list[EarlierTrial]:
    def measure(one: Spec, folds: int) -> dict[str, object]:
        return {"search.metric": one.metric, "search.repeats": one.repeats, "probe.folds": folds}

    obstacle = earlier.changed_inputs(inputs) or settings.differences(
        measure(earlier.spec, earlier.folds), measure(spec, folds)
    )
    found, reason = [], obstacle or "it has no finished trial"
    for trial in earlier.trials():
        if obstacle or trial.state in ("running", "failed") or trial.cut or isinstance(trial, Survivor):
            continue
        theirs = earlier.spec.flat_config(trial.params)
        params = spec.params_in(theirs)
        unused = ["transform.bounded"] * (theirs["transform.kind"] != "lowpass")
        if outside := space.outside(spec.space, params):
            reason = f"{outside} is outside search.space"
        elif differences := settings.differences(theirs, spec.flat_config(params), (*_MAY_DIFFER, *unused)):
            reason = differences
        else:
            found.append(EarlierTrial(earlier, trial, params))
    if not found:
        raise InputError(f"search.start_from: no trial of {earlier.path} compares with this sweep's: {reason}.")
    return found


def _copy_results(source: Location, target: Location) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for entry in entries(source):
        if entry.is_dir():
            _copy_results(entry, target / entry.name)
        elif entry.name != "trial.json" and not entry.name.startswith((".", "state.")):
            write_atomically(target / entry.name, entry.read_bytes())
