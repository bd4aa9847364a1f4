"""What `embed`, `similar`, `predict`, `evaluate` and `export` return."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from graphter.io.results import not_in_json, optional


@dataclass(frozen=True, kw_only=True)
class _OfInputs:
    skipped: list[str]  # a line for each bad shape
    passed_over: list[str]  # the files that might be shapes, and were not taken for any


@dataclass(frozen=True, kw_only=True)
class Embeddings(_OfInputs):
    """A vector for each shape. It can be the `index` of `graphter.similar`."""

    features: NDArray[Any]  # float32 (shapes, 2C), or (shapes, N, C) for each point
    names: list[str]
    points: NDArray[Any] | None  # with each point's features: those points (shapes, N, 3), in the shapes' coordinates
    encoder: str  # the fingerprint of the encoder that made them
    file: Path | None  # where they were written
    added: int  # how many of the shapes are new to it
    replaced: int  # how many had changed, when appending


@dataclass(frozen=True)
class Match:
    """A shape of the index, and how like the query it is."""

    name: str
    similarity: float  # a cosine


@dataclass(frozen=True)
class Query:
    """One shape that was asked about, and its matches."""

    name: str
    matches: list[Match]  # the most similar first


@dataclass(frozen=True, kw_only=True)
class Similar(_OfInputs):
    """The closest shapes of an index, for each query."""

    queries: list[Query]


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """The answer for one shape: a `label` with its `probability`, a `value`, or the `parts` of some `category`."""

    name: str
    label: str | None = optional()
    probability: float | None = optional()
    value: float | None = optional()
    category: str | None = optional()
    file: Path | None = optional()  # the file with the parts
    parts: NDArray[Any] | None = not_in_json()  # each point's or vertex's part id, unless they went into a file
    familiar: bool | None  # None for a model from before release 0.6


@dataclass(frozen=True, kw_only=True)
class Predictions(_OfInputs):
    """The answers for some shapes, in the order of the inputs."""

    predictions: list[Prediction]

    @property
    def labels(self) -> list[str | None]:
        return [each.label for each in self.predictions]


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """A model's scores on labelled shapes."""

    split: str
    shapes: int
    metrics: dict[str, float]
    seen: bool | None  # whether any of the shapes helped to fit or choose the model. None if that is unknown
    seen_shapes: int | None
    unseen_metrics: dict[str, float] | None  # of the others, if only some did
    copies: int  # the shapes that were left out for that reason
    unscored: list[str]  # the model's classes without a shape
    notes: dict[str, str]
    passed_over: list[str]
    page: Path | None = optional()  # the page on the mistakes, if one was written
    tables: list[Path] | None = optional()  # the CSV files beside it


@dataclass(frozen=True, kw_only=True)
class Exported:
    """An ONNX file that `export` wrote."""

    file: Path
    inputs: dict[str, list[int | str]]  # their shapes, in order
    outputs: dict[str, list[int | str]]
    difference: float  # the largest between ONNX Runtime's outputs and torch's, on the clouds that were tried
