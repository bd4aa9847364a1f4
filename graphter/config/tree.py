"""The typed tree of settings. docs/configuration.md explains each key."""

import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from graphter.config import settings
from graphter.config.settings import Section, Tree
from graphter.io.storage import locate

SYNTHETIC = "synthetic"
NAMED_SETS = ("modelnet40", "shapenetpart")
# What these name may move, since a fingerprint tells whether it is still the same.
PLACES = ("data.source", "data.labels", "data.unlabelled", "pretrain.init")
# Every key that records have not always had, with the value that does what was done without it.
WHERE_UNRECORDED = {"data.treatment": 1, "transform.standardise": False, "probe.balance": False}
_OF_THE_SOURCE = ("labels", "file_column", "label_column", "split_column", "unlabelled")
OPTIMIZER_DEFAULTS = {"adamw": {"lr": 0.003, "weight_decay": 0.01}, "sgd": {"lr": 0.1, "weight_decay": 1e-4}}
_SEGMENTATION_DEFAULTS = {"data": {"points": 2048}, "pretrain": {"epochs": 256}, "probe": {"epochs": 256}}

AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
PointCount = Annotated[int, Field(ge=2, le=65_536)]


def _absolute(place: Any, key: str) -> Any:
    """Saved settings and cluster workers are read from other folders."""
    return str(locate(place, key)) if isinstance(place, str | PathLike) else place


class DataConfig(Section):
    source: str = SYNTHETIC
    labels: str | None = None
    file_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    unlabelled: str | None = None
    points: PointCount = 1024
    resample: Annotated[Literal["random", "farthest"], AnyCase] = "random"
    limit: Annotated[int, Field(ge=2)] | None = None
    val_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.1
    augment: Annotated[Literal["none", "upright", "rotate"], AnyCase] = "none"
    up: Annotated[Literal["y", "z"] | None, AnyCase] = None
    treatment: Annotated[int, Field(ge=1, le=2)] = 2

    _labels = field_validator("labels", mode="before")(lambda given: _absolute(given, "data.labels"))

    @field_validator("source", "unlabelled", mode="before")
    @classmethod
    def _name_or_place(cls, given: Any, field: ValidationInfo) -> Any:
        """A folder here that is called like a public set is taken to be that set."""
        name = str(given).lower()
        if name == SYNTHETIC or (name in NAMED_SETS and not Path(given).exists()):
            return name
        return _absolute(given, f"data.{field.field_name}")


class TransformConfig(Section):
    kind: Annotated[Literal["translation", "rotation", "shear", "lowpass"], AnyCase] = "shear"
    sampling: Annotated[Literal["global", "local"], AnyCase] = "global"
    isotropic: bool = True
    rate: Annotated[float, Field(gt=0, le=1)] = 0.25
    magnitude: Positive = 3.0
    standardise: bool = True


class ModelConfig(Section):
    k: Count = 20
    width: Annotated[float, Field(gt=0, le=16)] = 1.0


class PretrainConfig(Section):
    epochs: Count = 512
    batch_size: Count = 32
    optimizer: Annotated[Literal["adamw", "sgd"], AnyCase] = "adamw"
    lr: Positive = OPTIMIZER_DEFAULTS["adamw"]["lr"]
    weight_decay: Annotated[float, Field(ge=0)] = OPTIMIZER_DEFAULTS["adamw"]["weight_decay"]
    init: str | None = None

    _init = field_validator("init", mode="before")(lambda given: _absolute(given, "pretrain.init"))

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_the_optimizer(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        return {**OPTIMIZER_DEFAULTS.get(str(given.get("optimizer")).lower(), {}), **given}


class ProbeConfig(Section):
    kind: Annotated[Literal["linear", "head", "finetune"], AnyCase] = "linear"
    points: PointCount | None = None
    c: Positive = 0.03
    folds: Annotated[int, Field(ge=1, le=100)] | None = None
    epochs: Count = 512
    batch_size: Annotated[int, Field(ge=2)] = 32  # the head normalises over the clouds of a batch
    lr: Positive = OPTIMIZER_DEFAULTS["sgd"]["lr"]
    label_fraction: Annotated[float, Field(gt=0, le=1)] = 1.0
    balance: Literal["auto"] | bool = "auto"
    recalibrate: bool = True

    _balance = field_validator("balance", mode="before")(
        lambda given: "auto" if str(given).lower() == "auto" else given
    )


class Config(Section):
    task: Annotated[Literal["classification", "segmentation"], AnyCase] = "classification"
    data: DataConfig = DataConfig()
    transform: TransformConfig = TransformConfig()
    model: ModelConfig = ModelConfig()
    pretrain: PretrainConfig = PretrainConfig()
    probe: ProbeConfig = ProbeConfig()
    seed: Annotated[int, Field(ge=0)] = 0
    device: Annotated[str, AnyCase] = "auto"
    precision: Annotated[Literal["float32", "float64", "bf16"], AnyCase] = "float32"

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_the_task(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        sections = ("data", "transform", "model", "pretrain", "probe")
        given = {key: value for key, value in given.items() if value is not None or key not in sections}
        is_segmentation = str(given.get("task")).lower() == "segmentation"
        return settings.merged(_SEGMENTATION_DEFAULTS, given) if is_segmentation else given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.model.k > self.data.points:
            raise ValueError(
                f"model.k={self.model.k} is more than the {self.data.points} points of a cloud. "
                "Lower model.k or raise data.points."
            )
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", self.device):
            raise ValueError(f"device={self.device} is not allowed: it must be auto, cpu, cuda or cuda:N.")
        return self


def moved_count(rate: float, points: int) -> int:
    """How many of a cloud's points `transform.rate` moves."""
    return max(1, round(rate * points))


ConfigLike = Config | Mapping[str, Any] | str | PathLike[str] | None


def given_settings(config: ConfigLike) -> Tree:
    """What a caller set, in a Config, a nested or dotted mapping, or a YAML file."""
    if isinstance(config, Config):
        return config.model_dump(exclude_unset=True)
    if isinstance(config, str | PathLike):
        return settings.read_file(Path(config))
    return settings.nested(config or {})


def load_config(*layers: ConfigLike) -> Config:
    """The defaults, then each layer in turn.

    >>> load_config({"model.k": 8}, {"pretrain": {"optimizer": "sgd"}}).pretrain.lr
    0.1
    """
    tree: Tree = {}
    for layer in layers:
        tree = settings.merged(tree, given_settings(layer))
    return settings.validated(Config, tree)


def recorded_settings(stored: Mapping[str, Any]) -> Tree:
    """A record's settings under dotted keys: with those that it lacks, and without any from a later release."""
    known = settings.keys(Config)
    return {key: value for key, value in (WHERE_UNRECORDED | settings.flat(stored)).items() if key in known}


def settings_to_continue(recorded: Tree, given: Tree, probe_points: int | None = None) -> Tree:
    """What a stored run's `recorded` settings add to those that are `given`: all but the device.

    A probe's record has the sizes that `probe.points` led to. They must follow anew from any that are given.
    """
    given, dropped = settings.flat(given), {"device"}
    if given.get("probe.points", probe_points) and given.keys() & {"data.points", "model.k"}:
        dropped |= {"data.points", "model.k", "probe.points"}
    return settings.nested({key: value for key, value in recorded.items() if key not in dropped})


def as_probed(config: Config) -> Config:
    """With `probe.points` in place. k keeps its share of the points, so that a neighbourhood keeps its size."""
    if config.probe.points is None:
        return config
    k = max(1, round(config.model.k * config.probe.points / config.data.points))
    return load_config(config.model_dump(), {"data.points": config.probe.points, "model.k": k, "probe.points": None})


def changed_config(saved: Config, changes: ConfigLike) -> Config:
    """A stored network's settings with `changes`, perhaps on another machine. Another source has other labels."""
    config = load_config(saved.model_dump(), {"device": "auto"}, changes)
    if config.data.source == saved.data.source:
        return config
    return load_config(saved.model_dump(), {"device": "auto", "data": dict.fromkeys(_OF_THE_SOURCE)}, changes)
