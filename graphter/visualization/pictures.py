"""Computes what `graphter show` draws, from data and models."""

from pathlib import Path

import torch
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from graphter.clouds.geometry import NO_PART
from graphter.config.tree import ConfigLike, load_config, resolved_config
from graphter.data.dataset import Dataset, Split
from graphter.data.splits import stratified
from graphter.errors import InputError
from graphter.evaluation.features import in_batches, recalibrated
from graphter.evaluation.metrics import segmentation_metrics
from graphter.evaluation.scoring import Answers, answers
from graphter.models.encoder import Encoder
from graphter.models.files import load_model
from graphter.plugins.registry import TRANSFORMS
from graphter.runs.probing import RANDOM, open_encoder, probe_config
from graphter.runtime import workers
from graphter.runtime.randomness import BatchNoise, generator
from graphter.runtime.reporter import Reporter
from graphter.transforms.moving import transform
from graphter.visualization import plots
from graphter.visualization.plots import Up

MAP_SHAPES = 3000


def show_transforms(config: ConfigLike = None, shape: int = 0, up: Up | None = None) -> Figure:
    """Draw one training shape under every transformation, sampling and isotropy, as in the paper's figure 2."""
    config = load_config(config)
    data = Dataset(config.data)
    if shape >= data.sizes["train"]:
        raise InputError(f"--shape {shape} is beyond the {data.sizes['train']} training shapes. Choose a lower one.")
    clouds, labels, *_ = data.read("train", torch.tensor([shape]))
    cloud = clouds[:]
    panels: dict[str, dict[str, tuple[plots.Array, plots.Array]]] = {kind: {} for kind in TRANSFORMS.names()}
    for kind, row in panels.items():
        for sampling in ("global", "local"):
            for isotropy in ("isotropic", "anisotropic"):
                choice = {"kind": kind, "sampling": sampling, "isotropic": isotropy == "isotropic"}
                noise = BatchNoise(generator("cpu", config.seed, "show"), 1, slice(None))
                moved = transform(cloud, resolved_config(config.model_dump(), {"transform": choice}), noise)
                row[f"{sampling}, {isotropy}"] = moved.points[0].numpy(), moved.which[0].numpy()
    name = data.classes[labels[0]] if data.classes else f"shape {shape}"
    title = f"{name}: rate {config.transform.rate:g}, magnitude {config.transform.magnitude:g}"
    return plots.transformations(cloud[0].numpy(), panels, title, up or data.up)


def show_parts(
    path: str | Path,
    changes: ConfigLike = None,
    *,
    split: str = "val",
    count: int = 6,
    head: Path | None = None,
    up: Up | None = None,
) -> Figure:
    """Draw a model's predicted parts beside the true ones for `count` shapes, as in the paper's figures 5 and 6."""
    config = probe_config(open_encoder(path, changes), changes)
    model = load_model(path, head, config.model.k)
    if model.parts is None:
        raise InputError(f"{path} classifies whole clouds. Give the model of a probe with task=segmentation.")
    data = Dataset(config.data, wanted=model.encoder.preparation._replace(points=config.data.points))
    _, labels, truth, *_ = shapes = data.sample(split, count)
    names, known = ([name.lower() for name in classes] for classes in (data.classes, model.classes))
    if truth is None or any(names[label : label + 1] != known[label : label + 1] for label in labels.tolist()):
        raise InputError(f"{config.data.source} lacks this model's categories and parts. Set data.source to its data.")
    model.to(workers.pick_device(config.device))
    return _true_and_predicted(answers(model, shapes, split, Reporter()), split, up or data.up)


def mistakes(found: Answers, up: Up) -> Figure:
    """Draw the answers on validation: as a confusion matrix, against the true numbers, or as a few shapes' parts."""
    model, (clouds, labels, truth, radii, values), chosen = found
    if values is not None:
        return plots.against_truth(values.numpy(), chosen.numpy(), "Validation shapes")
    if model.parts is None or truth is None:
        return plots.confusion(found.confusion(), "Validation shapes")
    few = torch.from_numpy(stratified(labels.numpy(), 5))
    shapes = Split(clouds[few], labels[few], truth[few], radii[few])
    return _true_and_predicted(Answers(model, shapes, chosen[few]), "val", up)


def _true_and_predicted(found: Answers, split: str, up: Up) -> Figure:
    model, (clouds, labels, truth, *_), chosen = found
    assert truth is not None
    predicted = chosen[..., 0]
    captions = []
    for ours, true, label in zip(predicted.split(1), truth.split(1), labels.split(1), strict=True):
        captions.append(model.classes[label])
        if (true != NO_PART).any():
            miou = segmentation_metrics(ours, ours, true, label, model.classes, model.parts or [])["miou"]
            captions[-1] += f", mIoU {miou:.0%}"
    title = f"Parts of {split} shapes"
    return plots.segmentations(clouds[:].numpy(), truth.numpy(), predicted.numpy(), captions, title, up)


def show_embeddings(
    source: str | Path, changes: ConfigLike = None, *, split: str = "val", reporter: Reporter | None = None
) -> Figure:
    """Draw a t-SNE map of up to 3,000 shapes' embeddings. `source` is a run's folder, an encoder file or "random"."""
    reporter = reporter or Reporter()
    trained = None if source == RANDOM else open_encoder(source, changes)
    config = probe_config(trained, changes)
    data, device = Dataset(config.data, reporter), workers.pick_device(config.device)
    split = split if data.classes else "train"
    clouds, labels, *_ = data.sample(split, MAP_SHAPES)
    if len(clouds) < 4:
        raise InputError(f"A map needs at least 4 shapes, and {split} has {len(clouds)}. Use --split train.")
    encoder = (trained or recalibrated(Encoder(config).to(device), data.load("train").points, reporter)).to(device)
    features = in_batches(lambda rows: encoder.embed(clouds[rows].to(device)), clouds, device, reporter, "embedding")
    features = (features - features.mean(0)) / features.std(0).clamp(min=1e-6)
    tsne = TSNE(perplexity=min(30, (len(clouds) - 1) / 3), random_state=0)
    title = f"t-SNE of {len(clouds):,} {split} shapes, {'pretrained' if trained else 'untrained'} encoder"
    return plots.embedding_map(
        tsne.fit_transform(features.cpu().numpy()), labels.numpy(), data.classes or ["unlabelled"], title
    )
