"""Carrying out the scheduler's decisions on a sweep's folder."""

from collections.abc import Collection

from graphter.io.run_files import STATE_FILE, drop_checkpoints
from sweeps.records import Run, Survivor, Sweep
from sweeps.search.allowance import Allowance
from sweeps.search.scheduler import next_run


def waiting_run(sweep: Sweep, under_way: Collection[str] = (), allowed: Allowance | None = None) -> Run | None:
    """Record the decisions that take no work, and return the run for a free worker. That is not yet written."""
    while (run := next_run(sweep, under_way, allowed)) and run.state != "running":
        sweep.write(run)
        if isinstance(run, Survivor):
            _drop_other_checkpoints(sweep, run)
    return run


def _drop_other_checkpoints(sweep: Sweep, survivor: Survivor) -> None:
    """All further time goes to the survivor, so no other run will ever be resumed."""
    for folder in [state.parent for state in sweep.path.rglob(STATE_FILE)]:
        if str(folder) != str(sweep.folder(survivor)):
            drop_checkpoints(folder)
