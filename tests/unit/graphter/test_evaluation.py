import copy
import weakref

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import graphter
from graphter.data.dataset import Dataset
from graphter.evaluation.features import in_batches, recalibrated
from graphter.evaluation.metrics import classification_metrics
from graphter.models.encoder import Encoder
from graphter.probes.logistic import fit_linear
from graphter.runtime.reporter import Reporter
from tests.support.helpers import TINY


def scikit_learn(features, labels, c):
    return make_pipeline(StandardScaler(), LogisticRegression(alpha=1 / c, max_iter=3000, tol=1e-6)).fit(
        features, labels
    )


@pytest.mark.parametrize("c", [0.03, 1])
def test_the_linear_fit_finds_scikit_learns_optimum(c):
    torch.manual_seed(0)
    labels = torch.randint(4, (300,))
    features = (torch.randn(300, 6) + torch.eye(6)[labels]).double() @ torch.randn(6, 20).double() * 50 + 7
    features[:, 3] = 0.1  # a dead channel
    fitted, _ = fit_linear(features, labels, 4, c)
    logits = (features - fitted["mean"]) / fitted["deviation"] @ fitted["linear.weight"].T + fitted["linear.bias"]
    expected = scikit_learn(features, labels, c).predict_proba(features)
    assert np.abs(logits.softmax(1).numpy() - expected).max() < 0.005


@pytest.mark.exhaustive
def test_the_linear_probe_is_within_a_point_of_scikit_learn_on_real_features(reference, tmp_path):
    settings = {"data.source": reference / "data" / "modelnet40", "data.limit": 2000, "data.points": 128}
    result = graphter.probe("random", {**settings, "model.width": 0.25, "model.k": 12}, tmp_path, test=True)
    encoder = graphter.load_encoder(result.model)
    train, test = map(Dataset(encoder.config.data).load, ["train", "test"])
    features = [torch.cat([encoder.embed(batch) for batch in split.points.split(50)]) for split in (train, test)]
    expected = scikit_learn(features[0], train.labels, 0.03).score(features[1], test.labels)
    assert expected > 0.5
    assert result.metrics["test/accuracy"] == pytest.approx(expected, abs=0.01)


def test_an_untrained_encoder_finds_the_synthetic_shapes_hard(tmp_path):
    result = graphter.probe("random", {"data.points": 128, "model.width": 0.25}, tmp_path)
    assert 0.3 < result.metrics["val/accuracy"] < 0.8


def test_accuracy_by_shape_and_by_class():
    metrics = classification_metrics(torch.tensor([0, 0, 0, 0, 3]), torch.tensor([0, 0, 0, 3, 3]))
    assert metrics == {"accuracy": 0.8, "class_accuracy": 0.75}


def test_recalibration_replaces_the_statistics_of_a_copy():
    encoder = Encoder(graphter.load_config(TINY))
    encoder(torch.randn(4, 24, 3) * 9)
    before, clouds = copy.deepcopy(encoder.state_dict()), torch.randn(32, 24, 3)
    calibrated = recalibrated(encoder, clouds, graphter.Reporter())
    torch.testing.assert_close(encoder.state_dict(), before, rtol=0, atol=0)
    assert not calibrated.training and encoder.training
    for layer in encoder.layers:
        layer.norm.momentum = 1.0
    encoder(clouds)
    for ours, expected in zip(calibrated.layers, encoder.layers, strict=True):
        torch.testing.assert_close(ours.norm.running_mean, expected.norm.running_mean, rtol=1e-3, atol=1e-4)
        torch.testing.assert_close(ours.norm.running_var, expected.norm.running_var, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("count", [0, 1, 22])
def test_batches_are_joined_in_order_and_none_is_kept(count):
    """Kept ones fragment the heap: a probe at the paper's size would fill more than 24 GB."""
    made = []

    def compute(indices):
        assert not any(earlier() is not None for earlier in made[:-1])
        output = torch.stack([indices, -indices], 1).double()
        made.append(weakref.ref(output))
        return output

    rows = in_batches(compute, torch.empty(count, 1024, 3), torch.device("cpu"), Reporter(), "")
    assert rows.dtype == torch.float64 and rows.shape == (count, 2)
    assert rows.tolist() == [[index, -index] for index in range(count)]
