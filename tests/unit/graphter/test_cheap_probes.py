"""What makes a probe cheap: farthest points, the cache of embeddings, and `probe.c=auto`."""

import h5py
import numpy as np
import pytest
import torch

import graphter
from graphter.clouds.farthest import farthest
from graphter.data.dataset import Dataset
from graphter.data.sources import standard
from graphter.evaluation import embeddings
from graphter.io.history import read_history
from graphter.models.encoder import Encoder
from graphter.ops import functions
from graphter.probes.logistic import CHOICES, fit_linear
from graphter.runtime.randomness import generator
from tests.support.helpers import TINY

CLOUDS = torch.randn(12, 24, 3, generator=generator("cpu", "clouds"))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/graphter/embeddings"


@pytest.fixture
def encoded(monkeypatch):
    """Counts the clouds that frozen encoders are run on, but for the single ones that identify them."""
    forward, counts = Encoder.forward, []

    def counted(encoder, points):
        counts.append(len(points) * (len(points) > 1 and not encoder.training))
        return forward(encoder, points)

    monkeypatch.setattr(Encoder, "forward", counted)
    return counts


def frozen(**changes):
    return Encoder(graphter.load_config(TINY, changes)).freeze()


def embedded(encoder, clouds=CLOUDS):
    return embeddings.embedded(encoder, clouds, graphter.Reporter(), "embedding")


def test_a_set_is_embedded_once_whatever_is_fitted_on_it(tmp_path, encoded):
    first = graphter.probe("random", TINY | {"probe.folds": 1}, tmp_path / "first", test=True)
    assert sum(encoded) == 3 * TINY["data.limit"]
    for place, changes in enumerate([{"probe.c": "auto"}, {"probe.folds": 3, "probe.label_fraction": 0.5}]):
        graphter.probe("random", TINY | changes, tmp_path / str(place), test=True)
    again = graphter.probe("random", TINY | {"probe.folds": 1}, tmp_path / "again", test=True)
    assert sum(encoded) == 3 * TINY["data.limit"] and again.metrics == first.metrics


def test_known_and_new_clouds_mix_in_any_order(encoded):
    encoder = frozen()
    embedded(encoder, CLOUDS[::3])
    found = embedded(encoder, CLOUDS.flip(0))
    assert sum(encoded) == 12
    torch.testing.assert_close(found, encoder.embed(CLOUDS).flip(0))


def test_other_weights_settings_or_code_are_never_answered_from_the_cache(monkeypatch):
    for encoder in (frozen(), frozen(seed=1), frozen(model={"k": 5}), frozen(model={"encoder": "static"})):
        assert torch.equal(embedded(encoder), encoder.embed(CLOUDS))
    monkeypatch.setattr(functions, "LEAKY_SLOPE", 0.1)
    assert torch.equal(embedded(frozen()), frozen().embed(CLOUDS))


def test_a_damaged_cache_is_passed_over_and_a_full_one_loses_its_oldest(cache, monkeypatch):
    expected = embedded(frozen())
    (first,) = cache.iterdir()
    content = first.read_bytes()
    first.write_bytes(content.replace(expected[3].numpy().tobytes(), bytes(expected[3].nbytes)))
    assert first.read_bytes() != content
    monkeypatch.setattr(embeddings, "KEPT_BYTES", 1.5 * len(content))
    assert torch.equal(embedded(frozen()), expected)
    assert len(list(cache.iterdir())) == 1 and not first.exists()


@pytest.mark.parametrize("seed", range(5))
def test_farthest_points_are_those_of_the_definition(seed):
    points = np.random.default_rng(seed).integers(0, 4, (40, 3)).astype(float)  # with ties and repeats
    distances, chosen = np.square(points[:, None] - points).sum(2), [0]
    while len(chosen) < 40:
        chosen.append(max(sorted(set(range(40)) - set(chosen)), key=lambda point: distances[point, chosen].min()))
    assert farthest(points, 50).tolist() == chosen and farthest(points, 7).tolist() == chosen[:7]


@pytest.mark.parametrize("treatment", [1, 2])
def test_a_standard_set_gives_its_farthest_points_with_their_parts(tmp_path, monkeypatch, treatment):
    clouds = np.random.default_rng(0).normal(size=(20, 200, 3)).astype(np.float32)
    clouds /= np.linalg.norm(clouds, axis=2, keepdims=True)
    clouds -= clouds.mean(1, keepdims=True)
    clouds /= np.linalg.norm(clouds, axis=2).max(1)[:, None, None]
    for split in ("train", "test"):
        with h5py.File(tmp_path / f"ply_data_{split}0.h5", "w") as file:
            file["data"], file["label"], file["pid"] = clouds, np.arange(20) % 2, (clouds[..., 0] > 0).astype(int) + 60
    monkeypatch.setitem(standard._SETS, "Spheres", ("0 1", [(20, 0, 20)]))
    given = {"source": tmp_path, "points": 24, "resample": "farthest", "treatment": treatment}
    data = Dataset(graphter.load_config({"data": given}).data)
    found = data.load("test")
    expected = [cloud[farthest(cloud, 24) if treatment == 2 else slice(24)] for cloud in clouds]
    assert np.array_equal(found.points, expected) and torch.equal(found.parts == 61, found.points[..., 0] > 0)
    assert data.preprocessing.resample == ("farthest" if treatment == 2 else "random")


def regression(seed, rows, useful, noise):
    """Correlated features, whose `useful` principal components decide the class. Half of the rows are held out."""
    normal = torch.randn(2 * rows + 100, 100, generator=generator("cpu", seed))
    hidden, (mixing, _) = normal[100:], torch.linalg.qr(normal[:100])
    labels = (hidden[:, useful] + noise * torch.randn(2 * rows, 4, generator=generator("cpu", seed, 1))).argmax(1)
    return (hidden / torch.arange(1, 101) ** 0.8 @ mixing).split(rows), labels.split(rows)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("useful", "noise", "wanted"), [(slice(4), 1.5, CHOICES[:3]), (slice(60, 64), 0, CHOICES[-2:])]
)
def test_auto_finds_a_penalty_that_is_about_the_best(seed, useful, noise, wanted):
    (features, others), (labels, answers) = regression(seed, 600, useful, noise)

    def logits(state):
        return (others - state["mean"]) / state["deviation"] @ state["linear.weight"].T + state["linear.bias"]

    state, chosen = fit_linear(features, labels, 4, None)
    fixed = {c: logits(fit_linear(features, labels, 4, c)[0]) for c in CHOICES}
    accuracies = {c: (each.argmax(1) == answers).float().mean() for c, each in fixed.items()}
    assert chosen in wanted and accuracies[chosen] > max(accuracies.values()) - 0.03
    torch.testing.assert_close(logits(state).softmax(1), fixed[chosen].softmax(1), rtol=0, atol=0.03)


@pytest.mark.parametrize("changes", [{}, {"task": "segmentation"}, {"probe.label_fraction": 0.01}])
def test_auto_reports_its_choice(tmp_path, changes):
    probed = graphter.probe("random", TINY | {"probe.c": "Auto"} | changes, tmp_path / "probe")
    chosen = read_history(tmp_path / "probe")[-1]["c"]
    assert chosen in CHOICES and probed.notes["Penalty"].endswith(f"probe.c={chosen:g}")
    assert graphter.probe("random", {}, tmp_path / "probe") == probed
