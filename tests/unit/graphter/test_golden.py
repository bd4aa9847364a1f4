"""The networks against values that the authors' code computed in float64."""

import numpy as np
import pytest
import torch

import graphter
from graphter.io.tensor_files import read_tensors
from graphter.models import authors
from graphter.objectives.network import PretextNetwork
from graphter.ops import edge_layer
from graphter.transforms.shear import shear
from tests.support.helpers import assert_relative

pytestmark = pytest.mark.usefixtures("backend", "edges_at_once")


@pytest.fixture(params=[1 << 30, 7 * 20 * 64], ids=["whole batch", "7 points"])
def edges_at_once(request, monkeypatch, backend):
    if backend == "triton" and not torch.cuda.is_available():
        pytest.skip("too slow for Triton's interpreter")
    for name in ("CPU_BLOCK", "GPU_BLOCK"):
        monkeypatch.setattr(edge_layer, name, request.param)


@pytest.fixture(params=["classification", "segmentation"])
def task(request):
    return request.param


@pytest.fixture
def golden(reference, task):
    with np.load(reference / "golden" / f"{task}.npz") as arrays:
        return {name: torch.tensor(array) for name, array in arrays.items()}


def test_features_and_head(reference, task, golden):
    backbone, head = (reference / "golden" / f"{task}_{part}.pt" for part in ("backbone", "head"))
    assert_relative(graphter.load_encoder(backbone, k=20).double()(golden["points"]), golden["eval/features"])
    model = graphter.load_model(backbone, head=head, k=20).double()
    if task == "classification":
        assert_relative(model(golden["points"]), golden["eval/logits"])
    else:
        assert_relative(model(golden["points"], golden["category"]), golden["eval/log_probabilities"])


def test_a_training_step(reference, task, golden):
    network = PretextNetwork(graphter.load_config({"task": task, "model.decoder": "paper"}))
    checkpoint = read_tensors(reference / "golden" / f"{task}_backbone.pt", "")
    network.load_state_dict(authors.backbone_weights(checkpoint))
    network.double().train()

    index, entries = golden["moved_index"], golden["shear"][:, None]
    chosen, moved = (golden[name].take_along_dim(index[..., None], 1) for name in ("points", "moved_points"))
    assert_relative(shear(chosen, entries), moved)
    everywhere = torch.arange(golden["points"].shape[1]).expand(len(index), -1)
    prediction = network.objectives[0].predict(network.encoder, golden["points"], golden["moved_points"], everywhere)
    loss = (prediction.take_along_dim(index[..., None], 1) - entries).square().mean()
    loss.backward()
    assert_relative(prediction, golden["train/prediction"])
    assert_relative(loss, golden["train/loss"])

    def expected(kind):
        names = [name for name in golden if name.startswith(f"train/{kind}/")]
        return {authors.backbone_key(name.rpartition("/")[2]): golden[name] for name in names}

    parameters, buffers = dict(network.named_parameters()), dict(network.named_buffers())
    assert expected("grad_norm").keys() == parameters.keys()
    assert expected("after").keys() == {key for key in buffers if "running" in key}
    largest = max(expected("grad_norm").values())
    for key, norm in expected("grad_norm").items():
        # Some gradients are zero in exact arithmetic, and rounding noise in both programs.
        assert abs(parameters[key].grad.norm() - norm) <= 1e-8 * norm + 1e-15 * largest, key
    for key, grad in expected("grad").items():
        assert_relative(parameters[key].grad.flatten(), grad.flatten())
    for key, statistic in expected("after").items():
        assert_relative(buffers[key], statistic)


def test_wrong_use_of_the_authors_files(reference, task):
    backbone, head = (reference / "golden" / f"{task}_{part}.pt" for part in ("backbone", "head"))
    for load, message in [
        (lambda: graphter.load_encoder(backbone), "does not store k"),
        (lambda: graphter.load_encoder(head, k=20), "not the authors' backbone"),
        (lambda: graphter.load_model(backbone, k=20), "head="),
        (lambda: graphter.load_model(backbone, head=backbone, k=20), "not the authors' head"),
    ]:
        with pytest.raises(graphter.InputError, match=message):
            load()
