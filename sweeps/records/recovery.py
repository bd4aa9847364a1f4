"""Making a damaged trial.json anew from the other files in its folder, so that only what is lost is done again."""

from typing import TYPE_CHECKING

from graphter.config.run_record import RUN_FILE, read_record
from graphter.config.tree import ENDLESS
from graphter.errors import DamagedError
from graphter.io.history import read_history
from graphter.io.run_files import has_checkpoint
from graphter.io.storage import Location
from sweeps.records.runs import Run, Survivor, Trial, mean_score

if TYPE_CHECKING:
    from sweeps.records.sweep import Sweep


def search_trial_in(sweep: "Sweep", folder: Location) -> Trial | None:
    """Return the trial as it was proposed, unless its folder no longer tells its setting."""
    try:
        record = read_record(folder)
    except DamagedError:
        return None
    if record is None or not folder.name.isdecimal():
        return None
    params = sweep.spec.params_in(record.config)
    return Trial(number=int(folder.name), params=params, started=(folder / RUN_FILE).stat().st_mtime)


def trial_as_it_was(sweep: "Sweep", proposed: Trial) -> Trial:
    """Return the trial with its scores, and as the survivor if it was trained as one."""
    trial, record = with_its_scores(sweep, proposed), read_record(sweep.folder(proposed))
    length = record and record.config["pretrain.epochs"]
    if sweep.spec.survivor and length == ENDLESS != sweep.spec.fixed["pretrain.epochs"]:
        return Survivor.of(trial, sweep.spec.survivor.probe)
    return trial


def with_its_scores[Kind: Run](sweep: "Sweep", planned: Kind) -> Kind:
    """Return the run with the scores that its probes' folders hold.

    The score at which it stands is left for it to take up again, which costs no training, and to be pruned by.
    """
    epochs, scores = sweep.scored_epochs(planned) if planned.pretrains and not sweep.spec.encoder else [], []
    for epoch in epochs:
        repeats = [_metrics(folder, epoch) for folder in sweep.repeat_folders(planned)]
        if not all(repeats):
            break
        ended = (sweep.repeat_folders(planned)[-1] / f"probe-{epoch}" / "model.pt").stat().st_mtime
        scores.append(mean_score(epoch, repeats).model_copy(update={"time": ended}))
    if scores and len(scores) == len(epochs) and isinstance(planned, Trial) and not sweep.spec.paper:
        return planned.model_copy(update={"scores": tuple(scores), "state": "complete", "ended": scores[-1].time})
    if scores and isinstance(planned, Trial) and not has_checkpoint(sweep.folder(planned)):
        return planned.model_copy(update={"scores": tuple(scores), "state": "pruned", "ended": scores[-1].time})
    trained = max((row["epoch"] for row in read_history(sweep.folder(planned))), default=0)
    return planned.model_copy(update={"scores": tuple(score for score in scores if score.epoch < trained)})


def _metrics(folder: Location, epoch: int) -> dict[str, float]:
    probe = folder / f"probe-{epoch}"
    if not (probe / "model.pt").is_file() or not (rows := read_history(probe)):
        return {}
    losses = next((row for row in read_history(folder) if row["epoch"] == epoch), {})
    scores = {name: value for name, value in rows[-1].items() if name.startswith("val/")}
    return scores | {name: losses[name] for name in ("loss", "guess_loss") if name in losses}
