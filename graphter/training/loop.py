"""The one training loop. It gives the same weights on any number of workers, however often it is interrupted."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from graphter import workers
from graphter.errors import DivergedError, Interrupted
from graphter.history import Row, write_history
from graphter.randomness import BatchNoise, generator
from graphter.reporter import Reporter
from graphter.storage import Format
from graphter.tensor_files import read_tensors, write_tensors
from graphter.training.schedule import Schedule

STATE_FILE = "state.pt"
SAVE_INTERVAL_SECONDS = 60.0
_STATE = Format("graphter.state", 1)


@dataclass
class _Position:
    history: list[Row] = field(default_factory=list)
    # Within the epoch that is under way:
    step: int = 0
    loss_sum: float = 0.0
    seconds: float = 0.0


class Training:
    """Fits `network`, resuming from the state in `folder`. Only the leader touches the folder.

    `losses` maps this worker's shape indices and noise to a loss for each shape; there may be none.
    `measure` adds metrics to each epoch's row.
    """

    def __init__(
        self,
        network: nn.Module,
        losses: Callable[[Tensor, BatchNoise], Tensor],
        measure: Callable[[], Row],
        schedule: Schedule,
        folder: Path,
        reporter: Reporter,
    ) -> None:
        self._network, self._losses, self._measure = network, losses, measure
        self._schedule, self._folder, self._reporter = schedule, folder, reporter
        self._parameters = list(network.parameters())
        self._optimizer = schedule.make_optimizer(self._parameters)
        self._position = _Position()
        self._saved_at = time.monotonic()
        if state := workers.from_leader(self._read_state):
            network.load_state_dict(state["network"])
            self._optimizer.load_state_dict(state["optimizer"])
            self._position = _Position(**state["position"])

    def run(self, until: int | None = None) -> list[Row]:
        """Train to the end of epoch `until`, or of the schedule. Returns every epoch's row."""
        history = self._position.history
        while len(history) < (until or self._schedule.epochs):
            self._run_epoch()
        return history

    def _run_epoch(self) -> None:
        schedule, position = self._schedule, self._position
        epoch = len(position.history)
        batches = schedule.batches(epoch)
        self._network.train()
        while position.step < len(batches):
            started = time.monotonic()
            for group in self._optimizer.param_groups:
                group["lr"] = schedule.learning_rate(epoch, position.step / len(batches))
            loss_sum, stop, save = self._step(batches[position.step], epoch, position.step)
            if not math.isfinite(loss_sum):
                raise self._diverged()
            position.step += 1
            position.loss_sum += loss_sum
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
        self._save()
        self._reporter.epoch(row)

    def _step(self, batch: Tensor, epoch: int, step: int) -> tuple[float, bool, bool]:
        """Returns the batch's summed loss, and whether any worker asks to stop, or to save."""
        schedule, share = self._schedule, workers.share(len(batch))
        stream = generator(self._parameters[0].device, schedule.seed, schedule.stage, epoch, step)
        self._optimizer.zero_grad()
        loss_sum = self._losses(batch[share], BatchNoise(stream, len(batch), share)).sum()
        (loss_sum / len(batch)).backward()

        save_is_due = time.monotonic() - self._saved_at >= SAVE_INTERVAL_SECONDS
        news = torch.cat([loss_sum.detach()[None], loss_sum.new_tensor([self._reporter.should_stop(), save_is_due])])
        if workers.count() > 1:
            parts = [news, *(parameter.grad for parameter in self._parameters if parameter.grad is not None)]
            totals = workers.summed(torch.cat([part.flatten() for part in parts]))
            for part, total in zip(parts, totals.split([part.numel() for part in parts]), strict=True):
                part.copy_(total.view_as(part))
        self._optimizer.step()
        total_loss, stop, save = news.tolist()
        return total_loss, stop > 0, save > 0

    def _save(self) -> None:
        if not all(weights.isfinite().all() for weights in self._network.state_dict().values()):
            raise self._diverged()
        workers.from_leader(self._write_state)
        self._saved_at = time.monotonic()

    def _write_state(self) -> None:
        state = {
            "network": self._network.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "position": asdict(self._position),
        }
        write_tensors(self._folder / STATE_FILE, _STATE.stamp(state))
        write_history(self._folder, self._position.history)

    def _read_state(self) -> dict[str, Any] | None:
        path = self._folder / STATE_FILE
        if not path.exists():
            return None
        state = _STATE.check(read_tensors(path, "Restore it from a copy, or delete it to start again."), path)
        write_history(self._folder, state["position"]["history"])  # the last save may have ended between the two
        return state

    def _diverged(self) -> DivergedError:
        stage, epoch = self._schedule.stage, len(self._position.history) + 1
        return DivergedError(
            f"Training diverged to NaN or infinity by epoch {epoch}. Lower {stage}.lr from {self._schedule.lr:g}."
        )
