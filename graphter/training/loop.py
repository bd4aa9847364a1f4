"""The one training loop. It gives the same weights on any number of workers, however often it is interrupted."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from graphter.errors import DivergedError, Interrupted
from graphter.io.history import Row, write_history
from graphter.io.run_files import drop_previous_state
from graphter.io.storage import Location
from graphter.runtime import workers
from graphter.runtime.reporter import Reporter
from graphter.training import checkpoints
from graphter.training.averaging import RunningAverage
from graphter.training.schedule import Schedule
from graphter.training.step import Losses, Step

SAVE_INTERVAL_SECONDS = 60.0
_GPU_STEPS_AT_ONCE = 16  # looking at a loss makes the host wait for the GPU
_UPLOAD_SHARE = 0.05  # of the time, for saving whole epochs to S3


@dataclass
class _Position:
    history: list[Row] = field(default_factory=list)
    spent: float = 0.0  # seconds of the time budget, over all starts
    # Within the epoch that is under way:
    step: int = 0
    loss_sum: float = 0.0
    seconds: float = 0.0


class Training:
    """Fits `network`, resuming from the state in `folder`. Only the leader touches the folder.

    `measure` adds metrics to each epoch's row. `Step` explains `losses` and `on_device`. `average` follows a part of
    the network from step to step, and is saved with it.
    """

    def __init__(
        self,
        network: nn.Module,
        losses: Losses,
        measure: Callable[[], Row],
        schedule: Schedule,
        folder: Location,
        reporter: Reporter,
        on_device: bool = False,
        average: RunningAverage | None = None,
    ) -> None:
        self._network, self._measure, self._average = network, measure, average
        self._schedule, self._folder, self._reporter = schedule, folder, reporter
        self._step = Step(network, losses, schedule, on_device)
        self._optimizer = self._step.optimizer
        self._position = _Position()
        self._saved_at, self._save_seconds = time.monotonic(), 0.0
        self._is_ended = False  # by the reporter
        if state := workers.from_leader(self._read_state):
            network.load_state_dict(state["network"])
            self._optimizer.load_state_dict(state["optimizer"])
            self._position = _Position(**{key: state["position"].get(key, 0) for key in vars(self._position)})
            if average:
                average.module.load_state_dict(state["average"])
        self._origin = time.monotonic() - self._position.spent

    @property
    def reached(self) -> tuple[int, int]:
        """The whole epochs so far, and the steps of the next."""
        return len(self._position.history), self._position.step

    @property
    def loss(self) -> float:
        """The mean loss of the last whole epoch, or else of the steps so far."""
        position, schedule = self._position, self._schedule
        if position.history:
            return position.history[-1]["loss"]
        return position.loss_sum / sum(map(len, schedule.batches(0)[: position.step]))

    def run(self, until: int | None = None) -> None:
        """Train to the end of epoch `until`, of the schedule, or of its time budget."""
        history, until = self._position.history, until or self._schedule.epochs
        if self.reached > (0, 0):  # a new run takes a step in any case, so that it has a loss
            self._is_ended = self._may_end and workers.any_of(self._step.device, self._reporter.should_end())[0]
        while len(history) < until and not self._is_out_of_time():
            if self._take_steps():
                self._end_epoch(is_last=len(history) + 1 == until or self._is_out_of_time())
        if len(history) == self._schedule.epochs or self._is_out_of_time():
            workers.from_leader(lambda: drop_previous_state(self._folder))

    def _is_out_of_time(self) -> bool:
        return self._is_ended or self._position.spent >= (self._schedule.time_budget or math.inf)

    @property
    def _may_end(self) -> bool:
        return self._schedule.stage == "pretrain"  # a probe is of no use before its last epoch

    def _take_steps(self) -> bool:
        """Take the steps that are left of this epoch. Returns False if the time budget ends before they do."""
        schedule, position = self._schedule, self._position
        epoch, budget = len(position.history), schedule.time_budget or math.inf
        batches = schedule.batches(epoch, self._step.index_device)
        steps_at_once = _GPU_STEPS_AT_ONCE if self._step.device.type == "cuda" else 1
        self._network.train()
        while position.step < len(batches):
            if self._is_out_of_time():
                self._save()
                return False
            started, loss_sums = time.monotonic(), []
            steps = range(position.step, min(len(batches), position.step + steps_at_once))
            for step in steps:
                flags = self._flags(budget) if workers.count() > 1 and step == steps[-1] else ()
                loss_sums.append(self._step(batches[step], epoch, step, len(batches), flags).clone())
                if self._average:
                    self._average.update(epoch * len(batches) + step)
            for loss_sum in torch.stack(loss_sums).tolist():
                position.loss_sum += loss_sum
            if not math.isfinite(position.loss_sum):
                raise self._diverged()
            now = time.monotonic()
            stop, save, late, self._is_ended = self._step.raised_flags() if workers.count() > 1 else self._flags(budget)
            position.step, position.seconds = steps.stop, position.seconds + now - started
            position.spent = max(now - self._origin, budget if late else 0)  # the workers' clocks differ
            self._report_progress(epoch * len(batches) + position.step, schedule.epochs * len(batches))
            if stop or save:
                self._save()
            if stop:
                raise Interrupted(f"Stopped in epoch {epoch + 1}. The same command resumes from there.")
        return True

    def _flags(self, budget: float) -> tuple[bool, ...]:
        """Tell whether this worker is to stop, to save, is out of time, and is to end."""
        now, reporter = time.monotonic(), self._reporter
        is_due, is_late = now - self._saved_at >= SAVE_INTERVAL_SECONDS, now - self._origin >= budget
        return reporter.should_stop(), is_due, is_late, self._may_end and reporter.should_end()

    def _report_progress(self, done: int, total: int) -> None:
        """Count steps, or under a time budget its seconds."""
        if budget := self._schedule.time_budget:
            seconds = math.ceil(budget)
            done = seconds if done == total or self._is_out_of_time() else int(self._position.spent)
            total = seconds
        self._reporter.progress(self._schedule.stage, done, total)

    def _end_epoch(self, is_last: bool) -> None:
        schedule, position = self._schedule, self._position
        epoch = len(position.history)
        self._network.eval()
        row = {
            "epoch": epoch + 1,
            "loss": position.loss_sum / schedule.shapes,
            **self._measure(),
            "lr": schedule.learning_rate(epoch, 0),
            "seconds": position.seconds,
            "time": time.time(),
        }
        position.history.append(row)
        self._position = _Position(position.history, position.spent)
        if is_last or isinstance(self._folder, Path) or workers.from_leader(self._upload_is_cheap):
            self._save()
        self._reporter.epoch(row)

    def _upload_is_cheap(self) -> bool:
        """Tell whether to save after this epoch. A GPU can finish one sooner than S3 takes its state."""
        return self._save_seconds <= _UPLOAD_SHARE * (time.monotonic() - self._saved_at)

    def _save(self) -> None:
        if not torch.cat([weights.flatten() for weights in self._network.state_dict().values()]).isfinite().all():
            raise self._diverged()
        started = time.monotonic()
        workers.from_leader(self._write_state)
        self._saved_at = time.monotonic()
        self._save_seconds = self._saved_at - started

    def _write_state(self) -> None:
        state = {
            "network": self._network.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "position": asdict(self._position),
            **({"average": self._average.module.state_dict()} if self._average else {}),
        }
        checkpoints.write_state(self._folder, state)
        write_history(self._folder, self._position.history)

    def _read_state(self) -> dict[str, Any] | None:
        state = checkpoints.read_state(self._folder)
        if state:  # the last save may have ended between the two files
            write_history(self._folder, state["position"]["history"])
        return state

    def _diverged(self) -> DivergedError:
        stage, epoch = self._schedule.stage, len(self._position.history) + 1
        return DivergedError(
            f"Training diverged to NaN or infinity by epoch {epoch}. Lower {stage}.lr from {self._schedule.lr:g}."
        )
