"""What to do about a trial that stopped without a result of its own: try again, fail it, or end the run."""

from dataclasses import dataclass, field

from graphter.io.run_files import STATE_FILE
from sweeps.records import Run, Sweep

ATTEMPTS = 3


@dataclass
class Retries:
    """Counts how often in a row a trial has been lost.

    The count starts anew when it has saved more work, or a node has died. So preemption never fails a trial, while
    one that kills its own process is not retried for ever.
    """

    sweep: Sweep
    _streaks: dict[str, tuple[object, int]] = field(default_factory=dict)

    def are_used_up(self, trial: Run, dead_nodes: int) -> bool:
        saves = sorted(state.stat().st_mtime for state in self.sweep.folder(trial).rglob(STATE_FILE))
        situation = (len(trial.scores), saves, dead_nodes)
        before, count = self._streaks.get(trial.key, (None, 0))
        self._streaks[trial.key] = situation, count + 1 if situation == before else 1
        return self._streaks[trial.key][1] >= ATTEMPTS
