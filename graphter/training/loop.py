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
from graphter.io.storage import Location
from graphter.runtime import workers
from graphter.runtime.reporter import Reporter
from graphter.training import checkpoints
from graphter.training.schedule import Schedule
from graphter.training.step import Losses, Step

SAVE_INTERVAL_SECONDS = 60.0
_GPU_STEPS_AT_ONCE = 16  # looking at a loss makes the host wait for the GPU
_UPLOAD_SHARE = 0.05  # of the time, for saving whole epochs to S3


@dataclass
class _Position:
    history: list[Row] = field(default_factory=list)
    # Within the epoch that is under way:
    step: int = 0
    loss_sum: float = 0.0
    seconds: float = 0.0


class Training:
    """Fits `network`, resuming from the state in `folder`. Only the leader touches the folder.

    `measure` adds metrics to each epoch's row. `Step` explains `losses` and `on_device`.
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
    ) -> None:
        self._network, self._measure = network, measure
        self._schedule, self._folder, self._reporter = schedule, folder, reporter
        self._step = Step(network, losses, schedule, on_device)
        self._optimizer = self._step.optimizer
        self._position = _Position()
        self._saved_at, self._save_seconds = time.monotonic(), 0.0
        if state := workers.from_leader(self._read_state):
            network.load_state_dict(state["network"])
            self._optimizer.load_state_dict(state["optimizer"])
            self._position = _Position(**{key: state["position"][key] for key in vars(self._position)})

    def run(self, until: int | None = None) -> list[Row]:
        """Train to the end of epoch `until`, or of the schedule. Returns every epoch's row."""
        history, until = self._position.history, until or self._schedule.epochs
        while len(history) < until:
            self._run_epoch(is_last=len(history) + 1 == until)
        if len(history) == self._schedule.epochs:
            workers.from_leader(lambda: checkpoints.drop_previous_state(self._folder))
        return history

    def _run_epoch(self, is_last: bool) -> None:
        schedule, position = self._schedule, self._position
        epoch = len(position.history)
        batches = schedule.batches(epoch, self._step.index_device)
        steps_at_once = _GPU_STEPS_AT_ONCE if self._step.device.type == "cuda" else 1
        self._network.train()
        while position.step < len(batches):
            started = time.monotonic()
            steps = range(position.step, min(len(batches), position.step + steps_at_once))
            loss_sums = [self._step(batches[step], epoch, step, len(batches)).clone() for step in steps]
            save_is_due = time.monotonic() - self._saved_at >= SAVE_INTERVAL_SECONDS
            stop, save = workers.any_of(self._step.device, self._reporter.should_stop(), save_is_due)
            for loss_sum in torch.stack(loss_sums).tolist():
                position.loss_sum += loss_sum
            if not math.isfinite(position.loss_sum):
                raise self._diverged()
            position.step = steps.stop
            position.seconds += time.monotonic() - started
            done = epoch * len(batches) + position.step
            self._reporter.progress(schedule.stage, done, schedule.epochs * len(batches))
            if stop or save:
                self._save()
            if stop:
                raise Interrupted(f"Stopped in epoch {epoch + 1}. The same command resumes from there.")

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
        self._position = _Position(position.history)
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
