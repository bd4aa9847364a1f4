"""What a running sweep is doing, and how long it will still take."""

import statistics
from dataclasses import replace
from itertools import pairwise

from graphter.config.tree import ENDLESS
from graphter.io.history import read_history
from sweeps.analysis.results import Running, SweepResult
from sweeps.records import Run, Survivor, Sweep
from sweeps.search.budget import closing_seconds
from sweeps.search.halving import REDUCTION
from sweeps.search.scheduler import after_the_search, started_runs, untried

_SECONDS_BETWEEN_RUNS = 0.3


def with_outlook(sweep: Sweep, result: SweepResult) -> SweepResult:
    """Add `running` and `time.left` to the result of a sweep that a driver is working on."""
    runs = [run for run in started_runs(sweep, result.records) if run.state == "running"]
    running = [_running(sweep, run) for run in runs]
    spec, left = sweep.spec, _seconds_of_work(sweep, result, list(zip(runs, running, strict=True)))
    if spec.budget:
        allowed = max(0, spec.budget - result.time.seconds)
        left = allowed if left is None or spec.stretches else min(left, allowed) if spec.deadline else left
    return replace(result, running=running, time=replace(result.time, left=left))


def _running(sweep: Sweep, run: Run) -> Running:
    if not run.pretrains or sweep.spec.encoder:
        return Running(run.title, None, None)
    folders, last = sweep.repeat_folders(run), sweep.scored_epochs(run)[-1]
    done = sum(len(read_history(folder)) for folder in folders) // len(folders)
    return Running(run.title, done, None if last == ENDLESS else last)


def _seconds_of_work(sweep: Sweep, result: SweepResult, running: list[tuple[Run, Running]]) -> float | None:
    """Take it that runs go on at the pace of those so far, and that as many are pruned. It needs a first epoch."""
    spec, trials = sweep.spec, result.records
    epochs = [row["seconds"] for trial in trials[-20:] for row in read_history(sweep.folder(trial)) if "seconds" in row]
    probes = [score.probe_seconds for trial in trials for score in trial.scores if score.probe_seconds]
    if not (epochs or probes):
        return None
    epoch, probe = (statistics.fmean(each or [0]) for each in (epochs, probes))

    def seconds(done: int, last: int) -> float:
        return max(0, last - done) * epoch + probe * max(1, sum(done < each <= last for each in sweep.probe_epochs))

    last = sweep.probe_epochs[-1]
    ended = [seconds(0, trial.reached) for trial in trials if trial.state != "running" and trial.scores]
    typical = statistics.fmean(ended or [seconds(0, last)])
    work = untried(spec, trials) * (spec.repeats * typical + _SECONDS_BETWEEN_RUNS)
    alone = 0.0
    for run, state in running:
        if isinstance(run, Survivor):
            alone += seconds(state.epochs or 0, state.last_epoch or 0)
        else:
            work += len(sweep.repeat_folders(run)) * seconds(state.epochs or 0, state.last_epoch or 0)
    if spec.pauses and result.survivor is None:  # paused trials go on, so many at each rung as halving promotes
        count, rungs = len(trials) + untried(spec, trials), list(pairwise([0, *sweep.probe_epochs]))
        due = [
            max(1, count // REDUCTION**at) - sum(each.reached >= end for each in trials)
            for at, (_, end) in enumerate(rungs)
        ]
        work = max(work, spec.repeats * sum(max(0, own) * seconds(*rung) for own, rung in zip(due, rungs, strict=True)))
    if spec.survivor and result.survivor is None and spec.survivor_epochs != ENDLESS:
        alone += seconds(last, spec.survivor_epochs)
    later = [run for run in after_the_search(sweep, trials) if not run.started]
    planned = spec.finalists.seeds * min(spec.finalists.top, spec.trial_limit) if spec.finalists else 0
    begun = sum(len(each.seeds or ()) for each in result.finalists) - sum(run.pretrains for run in later)
    work += max(0, planned - begun) * (last * epoch + probe) * (result.survivor is None)
    work += probe * max(1, sum(not run.pretrains for run in later))
    return work / max(1, len(running)) + alone + closing_seconds(spec)
