"""What the parts of a run cost here, from a few real steps on its data."""

import math
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch

from graphter.bench.timing import GPU_WARM_UP, peak_resident_bytes, seconds_of
from graphter.config.members import plugins_in
from graphter.config.tree import Config, as_probed
from graphter.data.dataset import LABELLED, Dataset, Split
from graphter.evaluation.balance import weighs_classes
from graphter.evaluation.cache import feature_bytes
from graphter.evaluation.features import CALIBRATION_CLOUDS, batch_size, recalibrated
from graphter.evaluation.scoring import score
from graphter.models.encoder import Encoder
from graphter.models.files import dtype_of
from graphter.models.predictor import Predictor, head_inputs, is_fitted_at_once
from graphter.probes.fitting import DEFAULT_FOLDS, POINT_SAMPLE, poses_for
from graphter.probes.training import head_losses, head_schedule
from graphter.runs.pretraining import new_network, pretext_clouds, pretext_losses, pretext_schedule
from graphter.runtime import workers
from graphter.runtime.memory import reusing_memory, spare_bytes
from graphter.runtime.reporter import Reporter
from graphter.training import checkpoints
from graphter.training.gpu_memory import memory_advice
from graphter.training.step import Step
from graphter.transforms.augmentation import Augmentation

_SECONDS_TO_TIME = 0.5


class ProbeCost(NamedTuple):
    """The time and the memory that one probe takes."""

    seconds: float  # from an encoder to its validation score
    per_shape: float  # for scoring one more
    kept_bytes: int  # of features, which are not among the memory that was measured


@memory_advice("pretrain.batch_size")
@reusing_memory()
def epoch_seconds(config: Config, data: Dataset, shares: int) -> float:
    """Time an epoch on one of `shares` workers, without the time that they spend talking."""
    device, clouds = workers.pick_device(config.device), pretext_clouds(config, data)
    network, on_gpu = new_network(config, device), device.type == "cuda"
    size = math.ceil(min(config.pretrain.batch_size, len(clouds)) / shares)
    losses, schedule = pretext_losses(network, clouds[:size].to(device)), pretext_schedule(config, len(clouds))
    step = Step(network, losses, schedule, on_gpu and shares == 1 and not plugins_in(config))
    batch = torch.arange(size, device=device)
    few = clouds[:2][:, : max(2, config.model.k)].to(device, dtype_of(config))
    network(few).sum().backward()  # compiles the kernels
    per_shape = _typical_seconds(lambda: step(batch, 0, 0, 1), device) / size
    with tempfile.TemporaryDirectory() as folder:
        state = {"network": network.state_dict(), "optimizer": step.optimizer.state_dict()}
        saving = seconds_of(lambda: checkpoints.write_state(Path(folder), state), device)
    return per_shape * len(clouds) / shares + saving


@memory_advice("probe.batch_size")
@reusing_memory()
def probe_cost(config: Config, data: Dataset, shares: int, folds: int) -> ProbeCost:
    """Measure what the probe costs on one of `shares` workers."""
    config = as_probed(config)
    data = data.with_points(config.data.points)
    device, train, probe = workers.pick_device(config.device), data.load("train"), config.probe
    encoder = Encoder(config).to(device, dtype_of(config)).freeze()
    few = train.subset(torch.arange(min(len(train.points), batch_size(train.points, device))))

    def for_each_shape(work: Callable[[], object]) -> float:
        return _typical_seconds(work, device) / len(few.points) / shares

    def encode() -> torch.Tensor:
        return encoder(few.points[:].to(device))

    encoding, seconds = for_each_shape(encode), 0.0
    if probe.recalibrate:
        calibrating = for_each_shape(lambda: recalibrated(encoder, few.points, Reporter()))
        seconds += calibrating * min(len(train.points), CALIBRATION_CLOUDS)

    model = Predictor(encoder, data.classes, data.parts if config.task == "segmentation" else None).eval()
    scoring = for_each_shape(lambda: score(model, few, "val", Reporter(), lambda _: encode()))  # past the cache
    crosses = is_fitted_at_once(config) and folds > 1
    shapes = len(data.labelled(probe.label_fraction, config.seed, LABELLED if crosses else "train"))
    scored, kept = len(data.labels(LABELLED if crosses else "val")), 0
    if is_fitted_at_once(config):
        embeds_once = crosses and model.parts is None and config.data.augment == "none" and shapes == scored
        fits = (folds + 1 if crosses else 1) * (1 + DEFAULT_FOLDS * weighs_classes(config, data))
        shapes *= poses_for(config, shapes)
        seconds += scoring * (shapes + scored * (not embeds_once)) + _fit_seconds(model, few, shapes) * fits
    else:
        each_epoch = _head_step_seconds(model, train) * shapes / shares + max(0, scoring - encoding) * scored
        encoded = scored + shapes * (not model.finetunes)  # a finetuning step includes its encoder
        kept = feature_bytes(encoder, encoded, config.data.points)
        if model.finetunes or config.data.augment != "none" or kept > spare_bytes(device):
            kept = 0
        seconds += probe.epochs * each_epoch + encoding * encoded * (shares if kept else probe.epochs)
    return ProbeCost(seconds, scoring, kept)


def peak_bytes(device: torch.device) -> dict[str, int]:
    """So far, in this process."""
    on_gpu = {"gpu": torch.cuda.max_memory_reserved(device)} if device.type == "cuda" else {}
    return {"main": peak_resident_bytes(), **on_gpu}


def _fit_seconds(model: Predictor, few: Split, shapes: int) -> float:
    """Time the fit of a head on random features of the real size."""
    features = model.encoder(few.points[:1].to(model.device))
    size = head_inputs(features, model.one_hot(few.labels[:1], features)).shape[-1]
    rows = shapes if model.parts is None else min(shapes * features.shape[1], max(shapes, POINT_SAMPLE))
    inputs = features.new_empty(rows, size).normal_()
    labels = (inputs @ inputs.new_empty(size, model.outputs).normal_()).argmax(1)
    head: Any = model.new_head()
    return seconds_of(lambda: head.fit(inputs, labels, inputs.new_ones(rows)), model.device)


def _head_step_seconds(model: Predictor, train: Split) -> float:
    """Time a head's step, for each shape. A frozen encoder's features are there already."""
    batch = torch.arange(min(model.config.probe.batch_size, len(train.points)))
    shapes = train.subset(batch)
    kept = None if model.finetunes else model.encoder(shapes.points[:].to(model.device)).__getitem__
    losses = head_losses(model, shapes, kept, Augmentation())
    network = (model if model.finetunes else model.head).train()
    step = Step(network, losses, head_schedule(model.config, len(batch)), False)
    return _typical_seconds(lambda: step(batch, 0, 0, 1), model.device) / len(batch)


def _typical_seconds(work: Callable[[], object], device: torch.device) -> float:
    for _ in range(GPU_WARM_UP if device.type == "cuda" else 1):
        work()
    times, started = [], time.monotonic()
    while time.monotonic() - started < _SECONDS_TO_TIME:
        times.append(seconds_of(work, device))
    return sum(times) / len(times)
