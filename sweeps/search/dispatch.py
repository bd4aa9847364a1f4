"""Carrying out the scheduler's decisions on a sweep's folder."""

from collections.abc import Collection

from graphter.io.run_files import drop_checkpoints
from sweeps.records import Run, Survivor, Sweep
from sweeps.search.allowance import Allowance
from sweeps.search.scheduler import next_run, started_runs


def waiting_run(sweep: Sweep, under_way: Collection[str] = (), allowed: Allowance | None = None) -> Run | None:
    """Record the decisions that take no work, and return the run for a free worker. That is not yet written."""
    while (run := next_run(sweep, under_way, allowed)) and run.state != "running":
        sweep.write(run)
        if isinstance(run, Survivor):
            _drop_other_checkpoints(sweep, run)
    return run


def _drop_other_checkpoints(sweep: Sweep, survivor: Survivor) -> None:
    """All further time goes to the survivor, so no other run will ever be resumed."""
    for run in started_runs(sweep, sweep.trials()):
        for folder in sweep.repeat_folders(run) if run.pretrains and run.key != survivor.key else []:
            drop_checkpoints(folder)
