"""How long-running work talks to whoever started it."""

from collections.abc import Mapping


class Reporter:
    """Is told of a run's progress, and asked whether to stop. This one ignores both; subclass it to act."""

    def progress(self, stage: str, done: int, total: int) -> None:
        """Called after each batch; while a GPU trains, after every 16."""

    def epoch(self, metrics: Mapping[str, float]) -> None:
        """Called with each new row of metrics.jsonl, once that epoch is saved."""

    def should_stop(self) -> bool:
        """Asked as often as training reports progress. On True from any worker, all save and raise `Interrupted`."""
        return False

    def should_end(self) -> bool:
        """Asked as often. On True from any worker, pretraining ends there as if its time budget were spent."""
        return False
