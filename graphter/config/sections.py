"""The sections of the settings, with the meaning of each key as `--help` and the manual show it."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainSerializer, ValidationInfo, field_validator, model_validator

from graphter.config import settings
from graphter.config.durations import in_seconds
from graphter.config.features import Features, as_text, channels_of, read_features
from graphter.config.settings import Section, described
from graphter.io.storage import locate

SYNTHETIC = "synthetic"
NAMED_SETS = ("modelnet40", "shapenetpart")
OPTIMIZER_DEFAULTS = {"adamw": {"lr": 0.003, "weight_decay": 0.01}, "sgd": {"lr": 0.1, "weight_decay": 1e-4}}

AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
MemberName = Annotated[str, AnyCase]  # the registries check it, since plug-ins add to them
Task = Literal["classification", "segmentation", "regression"]
OrAuto = BeforeValidator(lambda given: "auto" if str(given).lower() == "auto" else given)
MAX_POINTS = 65_536
PointCount = Annotated[int, Field(ge=2, le=MAX_POINTS)]


def _absolute(place: Any, key: str) -> Any:
    """Saved settings and cluster workers are read from other folders."""
    return str(locate(place, key)) if isinstance(place, str | PathLike) else place


class DataConfig(Section):
    """The settings `data.*`: which shapes to use, and how they become clouds."""

    source: str = described(
        SYNTHETIC,
        "Where the shapes are: a folder, an archive, an .npz or .h5 file, or one of the names `modelnet40`, "
        "`shapenetpart` and `synthetic`.",
    )
    labels: str | None = described(
        None,
        "A table with a row `file,label[,split]` for each shape, as text or as a workbook. It takes the place of "
        "class folders.",
    )
    file_column: str | None = described(None, "The heading of that table's column of files.", "found by its name")
    label_column: str | None = described(None, "The heading of that table's column of labels.", "found by its name")
    split_column: str | None = described(None, "The heading of that table's column of splits.", "found by its name")
    part_field: Literal[False] | str | None = described(
        None,
        "The field, or the number of the column, that holds the part of each point or face. `false` reads no parts.",
        "found by its name",
    )
    ignore_part: Annotated[int, Field(ge=0)] | None = described(
        None, "A part id that stands for no label, such as 255."
    )
    unlabelled: str | None = described(None, "A second source, whose shapes are used for pretraining only.")
    features: Annotated[Features, BeforeValidator(read_features), PlainSerializer(as_text)] = described(
        (),
        "Attributes that the encoder gets beside the coordinates: up to 12 of `color`, `normal`, `intensity` and "
        "the names of other fields.",
        "`[]`",
    )
    size: Annotated[Literal["auto"] | bool, OrAuto] = described(
        "auto", "Whether the head is told each shape's size. `auto` does so where held-out shapes show that it helps."
    )
    align: Annotated[Literal["none", "upright", "pca"], AnyCase] = described(
        "none",
        "Turns each shape to its own axes, so that its pose does not matter: about the up axis (`upright`), or "
        "freely (`pca`).",
    )
    turns: Annotated[Literal["half", "quarter"], AnyCase] = described(
        "quarter",
        "An aligned shape's embedding is the mean over its `quarter` turns, or over its `half` turns, which is "
        "twice as fast.",
    )
    points: PointCount = described(
        1024, "The number of points in each cloud, up to 65,536.", "1024; 2048 for segmentation"
    )
    resample: Annotated[Literal["random", "farthest"], AnyCase] = described(
        "random",
        "How those points are chosen: at `random`, or each `farthest` from those before it, which needs about half "
        "as many.",
    )
    limit: Annotated[int, Field(ge=2)] | None = described(
        None, "The most shapes to use in each split, drawn class by class, and the most unlabelled ones.", "all"
    )
    val_fraction: Annotated[float, Field(gt=0, lt=1)] = described(
        0.1, "The share of the training shapes that is held out for validation, if the source has no such split."
    )
    augment: Annotated[Literal["none", "upright", "rotate"], AnyCase] = described(
        "none", "Shows training shapes in random poses: turned about the up axis (`upright`), or freely (`rotate`)."
    )
    up: Annotated[Literal["y", "z"] | None, AnyCase] = described(
        None, "The vertical axis, `y` or `z`.", "by the source"
    )
    treatment: Annotated[int, Field(ge=1, le=2)] = described(
        2, "The version of the steps that make a shape into a cloud. A prepared file keeps its own."
    )
    task: Annotated[Task, settings.DERIVED] = Field(default="classification", exclude=True)  # says what a label is

    _part_field = field_validator("part_field", mode="before")(
        lambda given: None if given is None else str(given).lower() != "false" and str(given)
    )
    _labels = field_validator("labels", mode="before")(lambda given: _absolute(given, "data.labels"))

    @field_validator("source", "unlabelled", mode="before")
    @classmethod
    def _name_or_place(cls, given: Any, field: ValidationInfo) -> Any:
        """Read a source as a public set's name or as a place. A folder here of such a name is taken to be that set."""
        name = str(given).lower()
        if name == SYNTHETIC or (name in NAMED_SETS and not Path(given).exists()):
            return name
        return _absolute(given, f"data.{field.field_name}")

    @property
    def channels(self) -> int:
        """The numbers of each point: three coordinates, then those of its `features`."""
        return channels_of(self.features)


class TransformConfig(Section):
    """The settings `transform.*`: how GraphTER moves points."""

    kind: MemberName = described(
        "shear",
        "How points move: `translation` (by up to 0.2), `rotation` (by up to 5° about each axis), `shear` (by up to "
        "0.2), `lowpass` (towards the mean of their `model.k` neighbours), or by a plug-in's transformation.",
    )
    sampling: Annotated[Literal["global", "local"], AnyCase] = described(
        "global",
        "Which points move: a random subset (`global`), or one random point and its nearest neighbours (`local`).",
    )
    isotropic: bool = described(
        True, "Whether all moved points of a cloud share their parameters. Otherwise each point gets its own."
    )
    rate: Annotated[float, Field(gt=0, le=1)] = described(
        0.25, "The share of the points that move, above 0 and up to 1. At least one point moves."
    )
    magnitude: Positive = described(
        1.0, "Multiplies the ranges of `transform.kind`, which are the paper's. Sparse clouds need about 3."
    )
    standardise: bool = described(
        True,
        "Whether the decoder's targets are scaled to zero mean and unit variance, so that all transformations learn "
        "equally fast.",
    )
    bounded: bool = described(
        True, "Whether a transformation keeps to its limit at any magnitude, so that `lowpass` never passes the mean."
    )


class ModelConfig(Section):
    """The settings `model.*`: which encoder to build, and which decoder trains it."""

    encoder: MemberName = described(
        "dgcnn",
        "The network: the paper's `dgcnn`; `static`, the same with every layer on the neighbours in space; "
        "`pointnet`, without its learnt alignments; or a plug-in's.",
    )
    k: Count = described(20, "The number of neighbours of each point, itself included. It is at most `data.points`.")
    width: Annotated[float, Field(gt=0, le=16)] = described(
        1.0, "Multiplies the channels of every layer, by up to 16. The paper's network has 1."
    )
    decoder: Annotated[Literal["paper", "light"], AnyCase] = described(
        "light",
        "The network that predicts the moves: `light`, with three pointwise layers on the moved points alone, or "
        "the `paper`'s EdgeConv layers.",
    )
    smooth_features: bool = described(
        True,
        "Whether attributes are averaged over each point's neighbours, so that their noise does not drown the shape.",
    )


class ViewsConfig(Section):
    """The settings `pretrain.views.*`: how two views of a cloud may differ, and so what is learnt not to matter."""

    resample: bool = described(
        True, "Whether each of the contrastive term's two views takes other points of the shape."
    )
    crop: Annotated[float, Field(ge=0, le=0.9)] = described(
        0.3, "A random plane cuts up to this share off a view. It is at most 0.9."
    )
    stretch: Annotated[float, Field(ge=0, le=2)] = described(
        0.25, "Each axis of a view is scaled by up to e to the power of plus or minus this."
    )
    turn: bool = described(True, "Whether a view gets a random quarter turn about `data.up`.")
    jitter: Annotated[float, Field(ge=0, le=1)] = described(0.01, "Each coordinate of a view moves by up to this.")

    _off = field_validator("crop", "stretch", "jitter", mode="before")(
        lambda given: 0 if str(given).lower() in ("false", "off", "no") else given
    )


class PretrainConfig(Section):
    """The settings `pretrain.*`: the losses and the optimiser."""

    objective: dict[str, Annotated[float, Field(ge=0)]] = described(
        {"graphter": 1.0},
        "The weight of each loss: `graphter`, `contrastive` or a plug-in's. `pretrain.objective.contrastive=0.3` "
        "adds one, and `pretrain.objective=contrastive` trains on it alone.",
        "`{graphter: 1}`",
    )
    temperature: Annotated[float, Field(ge=0.001)] = described(0.2, "The temperature of the contrastive term.")
    views: ViewsConfig = ViewsConfig()
    epochs: Count = described(
        512,
        "How many passes over the training shapes to make. A larger number continues a finished run.",
        "512; 256 for segmentation; no limit under `pretrain.time_budget`",
    )
    time_budget: Positive | None = described(
        None, "How long to train, such as `90s`, `20m` or `1h30m`. A sweep has `search.time_budget` instead."
    )
    schedule: Annotated[Literal["flat", "cosine"], AnyCase] = described(
        "flat",
        "`flat` keeps the learning rate, and saves a running average of the weights. `cosine` lowers it to a "
        "hundredth, at each step for AdamW and at each epoch for SGD.",
    )
    batch_size: Count = described(32, "The number of clouds in a step, over all workers together.")
    norm_group: Count | None = described(
        8, "How many clouds of a batch share BatchNorm's statistics. `null` stands for all of them."
    )
    optimizer: Annotated[Literal["adamw", "sgd"], AnyCase] = described(
        "adamw", "`adamw`, or the paper's `sgd` with a momentum of 0.9."
    )
    lr: Positive = described(OPTIMIZER_DEFAULTS["adamw"]["lr"], "The learning rate.", "0.003; 0.1 for SGD")
    weight_decay: Annotated[float, Field(ge=0)] = described(
        OPTIMIZER_DEFAULTS["adamw"]["weight_decay"],
        "The weight decay, which applies to every parameter.",
        "0.01; 0.0001 for SGD",
    )
    init: str | None = described(
        None,
        "A run's folder, or an encoder or model file, to start from. Its `task` and `model.*` become the defaults, "
        "except for the decoder. So does its `data.*`, unless you give another source.",
    )

    _init = field_validator("init", mode="before")(lambda given: _absolute(given, "pretrain.init"))
    _time_budget = field_validator("time_budget", mode="before")(
        lambda given: in_seconds(given, "pretrain.time_budget")
    )

    @field_validator("objective", mode="before")
    @classmethod
    def _beside_graphter(cls, given: Any) -> Any:
        """Keep GraphTER's own loss unless its weight is set, or another objective is named alone."""
        if isinstance(given, str):
            return {"graphter": 0, given.lower(): 1}
        return {"graphter": 1, **given} if isinstance(given, Mapping) else given

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_the_optimizer(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        return {**OPTIMIZER_DEFAULTS.get(str(given.get("optimizer")).lower(), {}), **given}


class ProbeConfig(Section):
    """The settings `probe.*`: the head that measures an encoder."""

    kind: MemberName = described(
        "linear",
        "The head: `linear`, the paper's `head`, `finetune` to train that head together with the encoder, or a "
        "plug-in's.",
    )
    points: PointCount | None = described(
        None,
        "The number of points in the probe's clouds, which may be larger than in pretraining. `model.k` grows in "
        "proportion.",
        "`data.points`",
    )
    c: Annotated[Literal["auto"] | Positive, OrAuto] = described(
        0.03,
        "The linear probe's inverse penalty, as scikit-learn's `C`. `auto` chooses it by cross-validation.",
        "0.03; `auto` for regression",
    )
    folds: Annotated[int, Field(ge=1, le=100)] | None = described(
        None,
        "The number of folds in which the linear probe is cross-validated, up to 100. With 1, it is scored on the "
        "validation split.",
        "5 with under 200 validation shapes, else 1",
    )
    epochs: Count = described(512, "The number of epochs for `head` and `finetune`.", "512; 256 for segmentation")
    # The head normalises over the clouds of a batch.
    batch_size: Annotated[int, Field(ge=2)] = described(
        32, "The number of clouds in a step of `head` and `finetune`. It is at least 2."
    )
    lr: Positive = described(
        OPTIMIZER_DEFAULTS["sgd"]["lr"], "The learning rate of `head` and `finetune`, which use the paper's SGD."
    )
    label_fraction: Annotated[float, Field(gt=0, le=1)] = described(
        1.0, "The share of each class's training shapes that the probe learns from. Every class keeps at least one."
    )
    balance: Annotated[Literal["auto"] | bool, OrAuto] = described(
        "auto", "Whether every class gets the same weight. `auto` does so where one class has most of the shapes."
    )
    recalibrate: bool = described(
        True, "Whether BatchNorm's statistics are computed anew before an encoder is saved or probed."
    )
