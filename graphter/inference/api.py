"""The functions behind `graphter embed`, `similar`, `predict`, `evaluate` and `export`."""

import copy
from os import PathLike
from pathlib import Path

import numpy as np

from graphter.clouds.geometry import naming
from graphter.clouds.preprocessing import Up
from graphter.config.tree import ConfigLike, given_settings, load_plugins_of, resolved_config
from graphter.errors import InputError
from graphter.inference import embeddings, evaluation, exporting, feature_files, predictions
from graphter.inference.answers import embeddings_of
from graphter.inference.inputs import Given, open_inputs
from graphter.inference.results import Embeddings, Evaluation, Exported, Match, Predictions, Query, Similar
from graphter.inference.similarity import most_like
from graphter.models.encoder import Encoder
from graphter.models.files import load_encoder, load_model, load_network
from graphter.models.predictor import Predictor
from graphter.runtime.memory import reusing_memory
from graphter.runtime.reporter import Reporter
from graphter.runtime.workers import pick_device

Place = str | PathLike[str]


@reusing_memory()
def embed(
    encoder: Place | Encoder | Predictor,
    inputs: Given,
    *,
    out: Place | None = None,
    append: bool = False,
    per_point: bool = False,
    split: str | None = None,
    up: Up | None = None,
    skip_bad: bool = False,
    device: str = "auto",
    reporter: Reporter | None = None,
) -> Embeddings:
    """Compute a vector for each shape.

    Args:
        encoder: A run's folder, an encoder or model file, or a loaded encoder or model.
        inputs: A file, folder, data set or array of points (n, 3), a list of those, or an array (shapes, n, 3).
        out: An .npz file to write too. The features then stay on the disk until they are read.
        append: Keep the shapes that `out` has, and embed only new or changed ones. The result holds them all.
        per_point: Give the features of each sampled point (shapes, N, C), in place of embeddings (shapes, 2C).
        split: Take only this split of a prepared or HDF5 set.
        up: The inputs' vertical axis, if it is not the training data's.
        skip_bad: Go on without the shapes that cannot be read.

    Raises:
        InputError: If the encoder or a shape cannot be read, or `out` is a file of another kind.
    """
    file, reporter = None if out is None else Path(out).absolute(), reporter or Reporter()
    if append and (per_point or not file):
        raise InputError("--append adds whole shapes to the file that --out names. Give that, and no --per-point.")
    if file:
        feature_files.check_output(file)
    network = _encoder(encoder, device)
    shapes = open_inputs(inputs, network, split, skip_bad, reporter, up)
    return embeddings.embedded(network, shapes, per_point, file, append, reporter)


@reusing_memory()
def similar(
    encoder: Place | Encoder | Predictor,
    queries: Given,
    index: Place | Embeddings,
    *,
    top: int = 5,
    split: str | None = None,
    up: Up | None = None,
    skip_bad: bool = False,
    device: str = "auto",
    reporter: Reporter | None = None,
) -> Similar:
    """Find the `top` shapes of an index that are most like each query.

    `index` is what `embed` returned or wrote for the same encoder. The other arguments and the errors are `embed`'s.
    """
    if top < 1:
        raise InputError(f"top={top} is not allowed: it must be at least 1.")
    network, reporter = _encoder(encoder, device), reporter or Reporter()
    if isinstance(index, Embeddings):
        with naming("The index"):
            feature_files.check_index(stored := vars(index), network)
    elif Path(index).is_file():
        stored = feature_files.opened(Path(index), network)
    else:
        raise InputError(f"--in {index} is not a file. Make it with `graphter embed`.")
    shapes, skipped, passed_over = open_inputs(queries, network, split, skip_bad, reporter, up)
    vectors = np.empty((len(shapes), 2 * network.channels), np.float32)
    for at, (_, vector) in enumerate(embeddings_of(network, (shape.prepared() for shape in shapes))):
        vectors[at] = vector
        reporter.progress("comparing", at + 1, len(shapes))
    found = [
        Query(shape.name, [Match(str(stored["names"][row]), similarity) for row, similarity in matches])
        for shape, matches in zip(shapes, most_like(stored["features"], vectors, top), strict=True)
    ]
    return Similar(queries=found, skipped=skipped, passed_over=passed_over)


@reusing_memory()
def predict(
    model: Place | Predictor,
    inputs: Given,
    *,
    out: Place | None = None,
    category: str | None = None,
    ply: bool = False,
    split: str | None = None,
    up: Up | None = None,
    skip_bad: bool = False,
    device: str = "auto",
    reporter: Reporter | None = None,
) -> Predictions:
    """Give each shape's class or number, or the part of each of its points.

    Args:
        model: A probe's folder, its model file, or a loaded model.
        out: A folder for predictions.csv, or for a copy of each shape's file with its parts.
        category: For parts: what the shapes are, unless their folders or the model settle that.
        ply: For parts: write coloured PLY files, whatever the inputs' format.

    The other arguments and the errors are `embed`'s.
    """
    network, folder, reporter = _model(model, device), None if out is None else Path(out), reporter or Reporter()
    if (category or ply) and network.parts is None:
        option = "--category" if category else "--ply"
        raise InputError(f"{option} is for models of parts, and this one is for whole shapes. Leave it out.")
    if folder and folder.is_file():
        raise InputError(f"--out {folder} is a file. Give a folder.")
    shapes, skipped, passed_over = open_inputs(inputs, network.encoder, split, skip_bad, reporter, up)
    if network.parts is None:
        found = predictions.of_shapes(network, shapes, folder, reporter)
    else:
        found = predictions.of_points(network, shapes, folder, category, ply, reporter)
    return Predictions(predictions=found, skipped=skipped, passed_over=passed_over)


@reusing_memory()
def evaluate(
    model: Place | Predictor,
    source: Place,
    config: ConfigLike = None,
    *,
    out: Place | None = None,
    split: str | None = None,
    up: Up | None = None,
    reporter: Reporter | None = None,
) -> Evaluation:
    """Score a model on labelled shapes.

    Args:
        model: As for `predict`.
        source: Whatever `data.source` takes.
        config: Settings such as `data.labels` or `device`.
        out: A folder for a page on the mistakes, and its tables.
        split: train, val, test or all. By default test, or all of a new source that states no splits.
        up: As for `embed`.

    Raises:
        InputError: If the source has no labels or unknown classes, or a setting would have no effect.
    """
    if split not in (None, "train", "val", "test", "all"):
        raise InputError(f"split={split} is not allowed: it must be train, val, test or all.")
    changes = load_plugins_of(given_settings(config))
    network = _model(model, str(changes.get("device", "auto")))
    settings = evaluation.settings_for(network, str(source), changes, split)
    if up and settings.data.up not in (None, up):
        raise InputError(f"--up {up} and data.up={settings.data.up} disagree. Give one of them.")
    return evaluation.evaluate(
        network, settings, split, up, None if out is None else Path(out).absolute(), reporter or Reporter()
    )


def export(network: Place | Encoder | Predictor, out: Place) -> Exported:
    """Write an encoder or a model as an ONNX file, once ONNX Runtime has given the same answers as torch.

    Args:
        network: A run's or a probe's folder, its file, or a loaded encoder or model.
        out: The .onnx file.

    Raises:
        InputError: If the extra `onnx` is not installed, or `out` is a file of another kind.
        RunError: If a plug-in's network cannot be exported faithfully.
    """
    loaded = network if isinstance(network, Encoder | Predictor) else load_network(network)
    return exporting.exported(loaded, Path(out).absolute())


def _encoder(given: Place | Encoder | Predictor, device: str) -> Encoder:
    network = given.encoder if isinstance(given, Predictor) else given
    return _ready(network if isinstance(network, Encoder) else load_encoder(network), device)


def _model(given: Place | Predictor, device: str) -> Predictor:
    if isinstance(given, Encoder):
        raise InputError("That is an encoder without a head. Probe it first, or use `embed`.")
    return _ready(given if isinstance(given, Predictor) else load_model(given), device)


def _ready[Network: (Encoder, Predictor)](network: Network, name: str) -> Network:
    """Return the network on that device and in eval mode. The caller's own is copied rather than changed."""
    device = pick_device(resolved_config({"device": name}).device)
    if next(network.parameters()).device == device and not any(module.training for module in network.modules()):
        return network
    return copy.deepcopy(network).to(device).eval()
