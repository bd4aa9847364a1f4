"""Progress bars for a local run, and stopping it without losing a step."""

import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

from graphter.cli.output import console
from graphter.errors import Interrupted
from graphter.runtime.reporter import Reporter

_HEADLINE_METRICS = ("val/accuracy", "val/miou")
_TRAINING_STAGES = ("pretrain", "probe")


def progress_bars(output: Console) -> Progress:
    """Bars on a terminal, and nothing in a log."""
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    return Progress(
        *columns,
        console=output,
        transient=True,
        disable=not output.is_terminal,
        redirect_stdout=False,
        redirect_stderr=False,
    )


class _TerminalReporter(Reporter):
    def __init__(self, bars: Progress) -> None:
        self._bars = bars
        self._tasks: dict[str, TaskID] = {}
        self._stopping = False

    def progress(self, stage: str, done: int, total: int) -> None:
        if stage not in self._tasks:
            self._tasks[stage] = self._bars.add_task(stage, total=total, completed=done)
        self._bars.update(self._tasks[stage], completed=done)
        if done == total:
            self._bars.remove_task(self._tasks.pop(stage))

    def epoch(self, metrics: Mapping[str, float]) -> None:
        parts = [f"epoch {metrics['epoch']}", f"loss {metrics['loss']:.4g}"]
        if "guess_loss" in metrics:
            parts.append(f"(constant guess: {metrics['guess_loss']:.4g})")
        parts += [f"{name} {value:.2%}" for name, value in metrics.items() if name in _HEADLINE_METRICS]
        self._bars.console.print(*parts, f"{metrics['seconds']:.1f} s", sep="  ")

    def should_stop(self) -> bool:
        return self._stopping

    def on_signal(self, *_: object) -> None:
        """Ask for a save after this step, at the first signal during training. Any other ends the run at once."""
        if self._stopping or not any(stage in self._tasks for stage in _TRAINING_STAGES):
            raise Interrupted
        self._stopping = True


@contextmanager
def terminal_reporter() -> Iterator[Reporter]:
    with progress_bars(console(sys.stderr)) as bars:
        reporter = _TerminalReporter(bars)
        before = {number: signal.signal(number, reporter.on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield reporter
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
