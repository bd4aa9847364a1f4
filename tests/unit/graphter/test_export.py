"""Traced and exported networks give the answers that the kernels do."""

import io
import json

import numpy as np
import onnxruntime
import pytest
import torch

import graphter
from graphter import InputError, RunError
from graphter.evaluation.features import recalibrated
from graphter.models.encoder import Encoder
from tests.support.helpers import assert_relative
from tests.support.scans import SMALL, boxes
from tests.unit.graphter.test_cli import invoke

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
CLOUDS = torch.tensor(boxes(9, 64)).float()


def encoder_with(**given):
    return recalibrated(Encoder(graphter.load_config(SMALL, given)), CLOUDS, graphter.Reporter())


@pytest.mark.parametrize(
    "given", [{}, {"task": "segmentation"}, {"model.encoder": "static"}, {"model.encoder": "pointnet"}]
)
def test_tracing_gives_the_same_features_for_other_clouds(given):
    def traced(network, **options):
        torch.onnx.export(network, (CLOUDS[:2],), file := io.BytesIO(), input_names=["x"], dynamo=False, **options)
        return onnxruntime.InferenceSession(file.getvalue())

    encoder = encoder_with(**given, **{"model.k": 11})
    assert_relative(traced(encoder).run(None, {"x": CLOUDS[2:4].numpy()})[0], encoder(CLOUDS[2:4]), 1e-4)
    with pytest.raises(InputError, match="eval mode"):
        traced(encoder, training=torch.onnx.TrainingMode.TRAINING, do_constant_folding=False)


@pytest.mark.slow
def test_torchs_own_exporters(tmp_path):
    encoder, sizes = encoder_with(), [{0: torch.export.Dim("batch")}]
    program = torch.export.export(encoder, (CLOUDS[:2],), dynamic_shapes=sizes)
    assert_relative(program.module()(CLOUDS[2:]), encoder(CLOUDS[2:]), 1e-4)
    torch.onnx.export(encoder, (CLOUDS[:2],), tmp_path / "a.onnx", input_names=["x"])
    (found,) = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"x": CLOUDS[2:4].numpy()})
    assert_relative(found, encoder(CLOUDS[2:4]), 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "inputs"),
    [
        ({"data.size": True, "data.features": ["intensity"], "precision": "float64"}, ["points", "size"]),
        ({"task": "regression", "data.size": False, "data.align": "upright"}, ["points"]),
        ({"task": "segmentation", "probe.kind": "head", "probe.epochs": 2}, ["points", "category"]),
    ],
)
def test_a_model_of_each_task(tmp_path, given, inputs):
    clouds = boxes(30)
    clouds = np.concatenate([clouds, 100 * clouds[..., :1]], 2)
    np.savez(tmp_path / "set.npz", points=clouds, labels=np.arange(30) % 2 + 5, parts=1 * (clouds[..., 2] > 0))
    probed = graphter.probe("random", SMALL | given | {"data.source": tmp_path / "set.npz"}, tmp_path / "probe")
    result = json.loads(invoke("export", tmp_path / "probe", "--out", tmp_path / "m.onnx", "--json").stdout)
    assert list(result["inputs"]) == inputs and str(tmp_path).encode() not in (tmp_path / "m.onnx").read_bytes()
    model, session = graphter.load_model(probed.model), onnxruntime.InferenceSession(result["file"])
    prepared = [model.prepare(cloud) | {"category": torch.tensor([at % 2])} for at, cloud in enumerate(clouds[:7])]
    batch = {name: torch.cat([each[name] for each in prepared]) for name in inputs}
    found = session.run(None, {name: values.numpy() for name, values in batch.items()})
    assert_relative(found[0], model(**batch), 1e-3)
    assert not model.parts or np.array_equal(found[1], model.best_parts(torch.tensor(found[0]), batch["category"]))
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["treatment"])["points"] == 64 and metadata["task"] == model.config.task
    assert json.loads(metadata.get("classes", "null")) == (None if model.value_scale else ["5", "6"])


@pytest.mark.slow
def test_an_encoder_and_what_is_not_written(tmp_path):
    encoder = encoder_with()
    session = onnxruntime.InferenceSession(graphter.export(encoder, tmp_path / "e.onnx").file)
    assert_relative(session.run(None, {"points": CLOUDS.numpy()})[0], encoder.embed(CLOUDS), 1e-4)
    (tmp_path / "mine.onnx").write_text("mine")
    with pytest.raises(InputError, match="not an earlier export"):
        graphter.export(encoder, tmp_path / "mine.onnx")

    @graphter.register_encoder("two-faced")
    class TwoFaced(torch.nn.Linear):
        channels = 4

        def __init__(self, config):
            super().__init__(3, 4)

        def forward(self, points):
            return super().forward(points * (1.1 if torch.compiler.is_exporting() else 1))

    with pytest.raises(RunError, match="nothing was written"):
        graphter.export(encoder_with(**{"model.encoder": "two-faced"}), tmp_path / "wrong.onnx")
    assert not (tmp_path / "wrong.onnx").exists()
