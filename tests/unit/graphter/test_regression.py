"""`task=regression`: a number for each shape."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_absolute_error, r2_score

import graphter
from graphter import InputError, serving
from graphter.data.dataset import ALL, Dataset
from graphter.evaluation.metrics import regression_metrics
from graphter.probes.ridge import fit_ridge
from tests.support.scans import SMALL, boxes, write_table
from tests.unit.graphter.test_cli import invoke

NUMBERS = SMALL | {"task": "regression"}


def volumes(clouds):
    return np.ptp(clouds, axis=1).prod(1)


def write_set(folder, clouds, labels, separator=","):
    (folder / "scans").mkdir(exist_ok=True)
    for at, cloud in enumerate(clouds):
        write_table(folder / f"scans/s{at:03}.xyz", cloud)
    rows = [("file", "volume"), *((f"s{at:03}", label) for at, label in enumerate(labels))]
    (folder / "volumes.csv").write_text("".join(f"{name}{separator}{label}\n" for name, label in rows))
    return {"data.source": folder / "scans", "data.labels": folder / "volumes.csv"}


@pytest.mark.parametrize("rows", [20, 200])
def test_the_fit_and_the_metrics_are_scikit_learns(rows):
    random = np.random.default_rng(rows)
    features, weights = random.normal(3, 2, (rows, 50)), random.uniform(0.5, 2, rows)
    values = features[:, 0] + random.normal(size=rows)
    state, _ = fit_ridge(*map(torch.tensor, (features, values)), 0.1, torch.tensor(weights))
    standard = (features - features.mean(0)) / features.std(0)
    theirs = Ridge(10).fit(standard, values, weights)
    assert np.allclose(state["linear.weight"][0], theirs.coef_) and np.allclose(state["linear.bias"], theirs.intercept_)
    predicted = theirs.predict(standard)
    assert regression_metrics(torch.tensor(predicted), torch.tensor(values)) == pytest.approx(
        {"r2": r2_score(values, predicted), "mae": mean_absolute_error(values, predicted)}
    )


def test_volumes_from_a_table_through_every_door(tmp_path):
    clouds = boxes(100) * np.random.default_rng(1).lognormal(1, 0.4, (100, 1, 1))
    source = write_set(tmp_path, clouds[:90], volumes(clouds[:90]))
    trained = graphter.pretrain(SMALL | {"data.source": source["data.source"]}, tmp_path / "run")
    probed = graphter.probe(trained.encoder, {"task": "regression"} | source, tmp_path / "probe", test=True)
    assert min(probed.metrics["val/r2"], probed.metrics["test/r2"]) > 0.95 and {"Size", "Scale"} < probed.notes.keys()
    assert graphter.probe(trained.encoder, {}, tmp_path / "probe", test=True) == probed
    assert graphter.evaluate(probed.model, source["data.source"]).metrics == pytest.approx(
        {name: value for name, value in probed.metrics.items() if name.startswith("test/")}
    )
    values = [each.value for each in graphter.predict(probed.model, clouds[90:], out=tmp_path).predictions]
    assert values == pytest.approx(volumes(clouds[90:]), rel=0.25)
    assert (tmp_path / "predictions.csv").read_text().startswith("name,value,familiar")
    assert list(serving._load_pyfunc(str(probed.model)).predict(clouds[90:])["value"]) == values
    model = graphter.load_model(probed.model)
    assert model(**model.prepare(clouds[90])).item() == pytest.approx(values[0], rel=1e-5)
    assert (
        f"val/mae: {probed.metrics['val/mae']:.5g}\n"
        in invoke("probe", trained.encoder, "--out", tmp_path / "probe").stdout
    )
    assert "value" in invoke("predict", probed.model, tmp_path / "scans/s000.xyz").stdout


@pytest.mark.parametrize("kind", ["linear", "head"])
def test_a_number_that_follows_from_the_shape_alone(tmp_path, kind):
    clouds = boxes(150, sides=(0.2, 1))
    extents = np.ptp(clouds, axis=1)
    np.savez(tmp_path / "set.npz", points=clouds, labels=1e4 * np.log(extents[:, 0] / extents[:, 1]))
    prepared = graphter.prepare_data(tmp_path / "set.npz", tmp_path / "set.h5", NUMBERS).file
    settings = NUMBERS | {"data.source": prepared, "probe.kind": kind, "probe.epochs": 40, "probe.batch_size": 16}
    assert graphter.probe("random", settings, tmp_path / "probe", test=True).metrics["test/r2"] > 0.6
    with pytest.raises(InputError, match="prepared for task=regression"):
        graphter.probe("random", settings | {"task": "classification"}, tmp_path / "other")


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["1,5", "−2", "3,25 kg", "1E3"], [1.5, -2, 3.25, 1000]),
        (["1,321.5", "-2,000,000", "3 000.25", "4.125"], [1321.5, -2e6, 3000.25, 4.125]),
        (["1.321,5", "2\xa0000", "3,125", "4"], [1321.5, 2000, 3.125, 4]),
        (["1,500", "2", "3", "4"], "decimals or thousands"),
        (["1 kg", "2 g", "3", "4"], "several units"),
        (["1", "2", "n/a", "4"], r"s002\.xyz: its label n/a is not a number"),
        (["oak", "ash", "elm", "4"], "needs numbers"),
    ],
)
def test_numbers_as_spreadsheets_write_them(tmp_path, labels, expected):
    config = graphter.load_config(NUMBERS, write_set(tmp_path, boxes(4), labels, ";")).data
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            Dataset(config)
    else:
        data = Dataset(config)
        assert [value for _, value in sorted(zip(data.names(ALL), data.targets(ALL).tolist(), strict=True))] == expected
