"""What the parts of a run cost here, from a few real steps on its data.

The data may have been opened with any number of points, so that a size can be timed without preparing shapes for it.
"""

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
from graphter.data.dataset import DENSE_POINTS, LABELLED, Dataset, Split
from graphter.evaluation.balance import weighs_classes
from graphter.evaluation.cache import feature_bytes
from graphter.evaluation.features import CALIBRATION_CLOUDS, batch_size, recalibrated
from graphter.evaluation.scoring import score
from graphter.models.encoder import Encoder
from graphter.models.familiarity import MAX_REFERENCES
from graphter.models.files import dtype_of
from graphter.models.predictor import Predictor, is_fitted_at_once
from graphter.objectives.network import takes_views
from graphter.probes.fitting import DEFAULT_FOLDS, POINT_SAMPLE, poses_for
from graphter.probes.training import head_losses, head_schedule
from graphter.runs.pretraining import new_network, pretext_losses, pretext_schedule
from graphter.runtime import workers
from graphter.runtime.memory import reusing_memory, spare_bytes
from graphter.runtime.randomness import generator
from graphter.runtime.reporter import Reporter
from graphter.training import checkpoints
from graphter.training.gpu_memory import memory_advice
from graphter.training.step import Step
from graphter.transforms.augmentation import Augmentation

_SECONDS_TO_TIME = 0.4
_REAL_FEATURES = 2.5  # a linear probe takes about so many times as long to converge on those as on random ones
_fits: dict[tuple[object, ...], float] = {}  # seconds, by all that they depend on


class ProbeCost(NamedTuple):
    """The time and the memory that one probe takes."""

    seconds: float  # from an encoder to its validation score
    per_shape: float  # for scoring one more
    kept_bytes: int  # of features, which are not among the memory that was measured
    fitting: float = 0.0  # the part of `seconds` that does not grow with the points


@memory_advice("pretrain.batch_size")
@reusing_memory()
def epoch_seconds(config: Config, data: Dataset, shares: int) -> float:
    """Time an epoch on one of `shares` workers, without the time that they spend talking.

    The workers of a real process group all call this with `shares=1`, and then the talking counts.
    """
    device, shapes, points = workers.pick_device(config.device), data.pretraining_shapes, config.data.points
    network, on_gpu = new_network(config, device), device.type == "cuda"
    size = math.ceil(min(config.pretrain.batch_size, shapes) / shares)
    resamples = config.pretrain.views.resample and takes_views(config)
    clouds = _stand_ins(data, config, size, max(DENSE_POINTS, 2 * points) if resamples else points).points[:]
    losses, schedule = pretext_losses(network, clouds.to(device)), pretext_schedule(config, shapes)
    step = Step(network, losses, schedule, on_gpu and not plugins_in(config))
    batch = torch.arange(size, device=device)
    per_shape = _typical_seconds(lambda: step(batch, 0, 0, 1), device) / size
    with tempfile.TemporaryDirectory() as folder:
        state = {"network": network.state_dict(), "optimizer": step.optimizer.state_dict()}
        saving = seconds_of(lambda: checkpoints.write_state(Path(folder), state), device)
    return per_shape * shapes / shares + saving


@memory_advice("probe.batch_size")
@reusing_memory()
def probe_cost(config: Config, data: Dataset, shares: int, folds: int) -> ProbeCost:
    """Measure what the probe costs on one of `shares` workers."""
    config = as_probed(config)
    device, probe = workers.pick_device(config.device), config.probe
    encoder = Encoder(config).to(device, dtype_of(config)).freeze()
    few = _stand_ins(data, config, batch_size(torch.empty(0, config.data.points), device))

    def for_each_shape(work: Callable[[], object]) -> float:
        return _typical_seconds(work, device) / len(few.points) / shares

    def encode() -> torch.Tensor:
        return model.encode(few.points[:].to(device))

    model = Predictor(encoder, data.classes, data.parts if config.task == "segmentation" else None).eval()
    encoding, seconds = for_each_shape(encode), 0.0
    if probe.recalibrate:
        seconds += _recalibration_seconds(encoder, few, data, device) / shares

    scoring = for_each_shape(lambda: score(model, few, "val", Reporter(), lambda _: encode()))  # past the cache
    crosses = is_fitted_at_once(config) and folds > 1
    shapes = len(data.labelled(probe.label_fraction, config.seed, LABELLED if crosses else "train"))
    scored, kept = len(data.labels(LABELLED if crosses else "val")), 0
    fitting = 0.0
    if is_fitted_at_once(config):
        embeds_once = crosses and model.parts is None and config.data.augment == "none" and shapes == scored
        fits = (folds if crosses else 1) * (1 + DEFAULT_FOLDS * weighs_classes(config, data))
        shapes *= poses_for(config, shapes)
        fitting = _fit_seconds(model, few, shapes) * fits
        remembered = 0 if model.parts is None else min(shapes, MAX_REFERENCES)
        seconds += encoding * (shapes + remembered) + scoring * scored * (not embeds_once) + fitting
    else:
        each_epoch = _head_step_seconds(model, data) * shapes / shares + max(0, scoring - encoding) * scored
        encoded = scored + shapes * (not model.finetunes)  # a finetuning step includes its encoder
        kept = feature_bytes(encoder, encoded, config.data.points)
        if model.finetunes or config.data.augment != "none" or kept > spare_bytes(device):
            kept = 0
        seconds += probe.epochs * each_epoch + encoding * encoded * (shares if kept else probe.epochs)
    return ProbeCost(seconds, scoring, kept, fitting)


def saving_seconds(config: Config, data: Dataset) -> float:
    """Time what makes an encoder ready for the probe's clouds where no probe follows: its recalibration."""
    config, device = as_probed(config), workers.pick_device(config.device)
    encoder, few = Encoder(config).to(device, dtype_of(config)), _stand_ins(data, config, 8)
    return _recalibration_seconds(encoder, few, data, device)


def _recalibration_seconds(encoder: Encoder, few: Split, data: Dataset, device: torch.device) -> float:
    each = _typical_seconds(lambda: recalibrated(encoder, few.points, Reporter()), device) / len(few.points)
    return each * min(data.sizes["train"], CALIBRATION_CLOUDS)


def peak_bytes(device: torch.device) -> dict[str, int]:
    """So far, in this process."""
    on_gpu = {"gpu": torch.cuda.max_memory_reserved(device)} if device.type == "cuda" else {}
    return {"main": peak_resident_bytes(), **on_gpu}


def _stand_ins(data: Dataset, config: Config, count: int, points: int | None = None) -> Split:
    """Return some training shapes, cut off or filled up to the points and the channels that `config` asks for."""
    points = points or config.data.points
    shapes = data.read("train", torch.arange(min(count, data.sizes["train"])))
    rows, columns = torch.arange(count) % len(shapes.labels), torch.arange(points) % data.config.points
    clouds = shapes.points[:][rows][:, columns]
    clouds = torch.nn.functional.pad(clouds, (0, config.data.channels - clouds.shape[2]))
    clouds += 0.02 * torch.randn(clouds.shape, generator=generator("cpu", "stand-ins"))  # ties would slow kNN down
    parts, values = None if shapes.parts is None else shapes.parts[rows][:, columns], shapes.values
    return Split(clouds, shapes.labels[rows], parts, shapes.radii[rows], None if values is None else values[rows])


def _fit_seconds(model: Predictor, few: Split, shapes: int) -> float:
    """Time the fit of a head on random features of the real size."""
    features = model.encode(few.points[:1].to(model.device))
    size = model.head_inputs(features, few.labels[:1], None).shape[-1]
    rows = shapes if model.parts is None else min(shapes * features.shape[1], max(shapes, POINT_SAMPLE))
    probe = model.config.probe
    key = (rows, size, model.outputs, probe.kind, probe.c, features.dtype, model.device, torch.get_num_threads())
    if key not in _fits:
        inputs = features.new_empty(rows, size).normal_()
        labels = (inputs @ inputs.new_empty(size, model.outputs).normal_()).argmax(1)
        labels = inputs[:, 0] if model.value_scale else labels
        head: Any = model.new_head()
        _fits[key] = seconds_of(lambda: head.fit(inputs, labels, inputs.new_ones(rows)), model.device)
    return _fits[key] * (_REAL_FEATURES if probe.kind == "linear" and not model.value_scale else 1)


def _head_step_seconds(model: Predictor, data: Dataset) -> float:
    """Time a head's step, for each shape. A frozen encoder's features are there already."""
    batch = torch.arange(min(model.config.probe.batch_size, data.sizes["train"]))
    shapes = _stand_ins(data, model.config, len(batch))
    kept = None if model.finetunes else model.encoder(shapes.points[:].to(model.device)).__getitem__
    losses = head_losses(model, shapes, kept, Augmentation())
    network = (model if model.finetunes else model.head).train()
    step = Step(network, losses, head_schedule(model.config, len(batch)), False)
    return _typical_seconds(lambda: step(batch, 0, 0, 1), model.device) / len(batch)


def _typical_seconds(work: Callable[[], object], device: torch.device) -> float:
    for _ in range(GPU_WARM_UP if device.type == "cuda" else 1):
        work()
    times, started = list[float](), time.monotonic()
    while workers.any_of(device, not times or time.monotonic() - started < _SECONDS_TO_TIME)[0]:
        times.append(seconds_of(work, device))
    return sum(times) / len(times)
