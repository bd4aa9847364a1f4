"""Whether an encoder has already learnt from the shapes that are to score it."""

import logging
from contextlib import suppress

from graphter.config.sections import DataConfig
from graphter.data.dataset import ALL, Dataset
from graphter.errors import InputError
from graphter.models.encoder import Encoder, Pretraining


def after_training(earlier: Pretraining | None, data: Dataset, epochs: int, with_labels: bool) -> Pretraining:
    """Return the record of an encoder that had the record `earlier`, and has now been trained on `data`."""
    shapes = data.digests("train", with_unlabelled=not with_labels) | set(earlier.shapes if earlier else ())
    saw_labels = with_labels or bool(earlier and earlier.saw_labels)
    return Pretraining(epochs, data.fingerprint, data.config.val_fraction, saw_labels, tuple(sorted(shapes)))


def check_held_out(trained: Encoder | None, data: Dataset) -> None:
    if trained is None or (made := trained.pretraining) is None:
        return
    if data.holds_out_validation and made.data == data.fingerprint:
        if data.config.val_fraction > made.val_fraction:
            raise InputError(
                f"data.val_fraction={data.config.val_fraction} would validate on shapes that the encoder was "
                f"pretrained on. Use {made.val_fraction} or less."
            )
    elif made.saw_labels and made.data != data.fingerprint and (seen := _seen(made, data)):
        raise InputError(
            f"The encoder was finetuned, and has learnt from {seen} of {data.config.source}. "
            "Start from the one before finetuning, or state splits that keep those shapes in train."
        )


def treatment_after(trained: Encoder, data: DataConfig) -> int:
    """Return the treatment for `data`, which is not where `trained` had its own.

    If it holds the same shapes, they keep the encoder's treatment, and with it their splits. Others get the newest.
    """
    made, own, newest = trained.pretraining, trained.config.data.treatment, DataConfig().treatment
    if own != newest and made:
        with suppress(InputError):
            as_then = Dataset(data.model_copy(update={"treatment": own}))
            if as_then.fingerprint == made.data or as_then.digests(ALL) & set(made.shapes):
                return own
    return newest


def warn_if_seen(trained: Encoder | None, data: Dataset) -> None:
    """Shapes are often labelled only after pretraining, which cannot be undone and has not seen their labels."""
    if trained and trained.pretraining and (seen := _seen(trained.pretraining, data)):
        logging.getLogger("graphter").warning(
            f"The encoder was pretrained on {seen}, without their labels. Scores on new shapes may be lower."
        )


def _seen(made: Pretraining, data: Dataset) -> str:
    counts = {split: len(data.digests(split) & set(made.shapes)) for split in ("val", "test") if split in data.sizes}
    seen = " and ".join(f"{count:,} {split}" for split, count in counts.items() if count)
    return seen and f"{seen} shapes"
