"""`search.start_from` with an earlier sweep: its finished trials, where they are trials of this one too."""

from graphter.config import settings
from graphter.config.tree import PLACES
from graphter.errors import InputError
from graphter.io.storage import Location, entries, locate, write_atomically
from sweeps.config import space
from sweeps.config.spec import Spec
from sweeps.records import Sweep, Trial
from sweeps.trial.preflight import Findings

_MAY_DIFFER = ("device", "probe.folds", *PLACES)

Heirloom = tuple[Sweep, Trial, space.Params]  # an earlier sweep, its trial, and that trial's setting in this space


def find(spec: Spec, findings: Findings, storage: Location) -> list[Heirloom]:
    """Raises InputError for a sweep that has nothing to give. One that is gone matters only at the first start."""
    found, own = [], storage / spec.name
    spec = Sweep.settled(own, spec, findings.data)
    folds = Sweep.open(own).folds if Sweep.is_at(own) else findings.folds
    for source in spec.search.start_from if spec.search else []:
        if isinstance(source, str):
            folder = locate(source, "search.start_from") if "/" in source else storage / source
            if Sweep.is_at(folder):
                found += _comparable(spec, findings.inputs, folds, Sweep.open(folder))
            elif not Sweep.is_at(own):
                raise InputError(f"search.start_from: {folder} is not a sweep. Give a sweep's name or folder.")
    return found


def take_over(sweep: Sweep, heirlooms: list[Heirloom]) -> None:
    """Copy them in, without their checkpoints. A setting that the sweep has already is left out."""
    trials = sweep.trials()
    tried = {sweep.spec.experiment(trial.params) for trial in trials}
    number = sweep.next_number()
    for earlier, trial, params in heirlooms:
        if sweep.spec.experiment(params) not in tried:
            tried.add(sweep.spec.experiment(params))
            origin = f"{earlier.spec.name}/{trial.key}"
            copy = trial.model_copy(update={"number": number, "params": params, "imported_from": origin})
            _copy_results(earlier.folder(trial), sweep.folder(copy))
            sweep.write(copy)
            number += 1


def _comparable(spec: Spec, inputs: dict[str, str], folds: int, earlier: Sweep) -> list[Heirloom]:
    def judged(one: Spec, folds: int) -> dict[str, object]:
        return {"search.metric": one.metric, "search.repeats": one.repeats, "probe.folds": folds}

    obstacle = settings.changed_inputs(earlier.inputs, inputs) or settings.differences(
        judged(earlier.spec, earlier.folds), judged(spec, folds)
    )
    found, reason = [], obstacle or "it has no finished trial"
    for trial in earlier.trials():
        if obstacle or trial.state not in ("complete", "pruned"):
            continue
        theirs = earlier.spec.flat_config(trial.params)
        params = {key: theirs[key] for key in spec.space}
        if outside := space.outside(spec.space, params):
            reason = f"{outside} is outside search.space"
        elif differences := settings.differences(theirs, spec.flat_config(params), _MAY_DIFFER):
            reason = differences
        else:
            found.append((earlier, trial, params))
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
