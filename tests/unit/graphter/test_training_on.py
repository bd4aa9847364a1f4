"""Runs without a fixed end: the flat schedule, its running average and the time budget."""

import itertools
from types import SimpleNamespace

import pytest
import torch

import graphter
from graphter import InputError
from graphter.io.history import read_history
from graphter.training import loop
from graphter.training.averaging import RunningAverage
from tests.support.helpers import TINY, assert_same_weights
from tests.unit.graphter.test_cli import invoke

EXACT = {**TINY, "precision": "float64"}
ENDLESS = {key: value for key, value in EXACT.items() if key != "pretrain.epochs"}


@pytest.fixture
def second_per_step(monkeypatch):
    """The loop's clock moves only with its steps, of which an epoch has four."""
    clock, step = (
        SimpleNamespace(monotonic=lambda: clock.now, time=itertools.count().__next__, now=0),
        loop.Step.__call__,
    )

    def timed(*arguments):
        clock.now += 1
        return step(*arguments)

    monkeypatch.setattr(loop, "time", clock)
    monkeypatch.setattr(loop.Step, "__call__", timed)


def assert_same_runs(first, second):
    assert_same_weights(first / "state.pt", second / "state.pt")
    one, other = map(graphter.load_encoder, (first, second))
    torch.testing.assert_close(one.state_dict(), other.state_dict(), rtol=0, atol=0)
    assert one.pretraining == other.pretraining
    assert [row["loss"] for row in read_history(first)] == [row["loss"] for row in read_history(second)]


@pytest.mark.parametrize("changes", [{}, {"pretrain.optimizer": "sgd"}, {"pretrain.objective.contrastive": 0.3}])
def test_training_on_gives_the_weights_of_one_longer_run(tmp_path, changes):
    graphter.pretrain(EXACT | changes | {"pretrain.epochs": 3}, tmp_path / "whole")
    graphter.pretrain(EXACT | changes | {"pretrain.epochs": 1}, tmp_path / "pieces")
    assert graphter.pretrain({"pretrain.epochs": 3}, tmp_path / "pieces").epochs == 3
    assert_same_runs(tmp_path / "whole", tmp_path / "pieces")
    assert graphter.load_config(tmp_path / "pieces/config.yaml").pretrain.epochs == 3
    assert graphter.pretrain({}, tmp_path / "pieces").epochs == 3


def test_a_run_cannot_be_shortened_nor_a_cosine_lengthened(tmp_path):
    graphter.pretrain(EXACT, tmp_path / "flat")
    with pytest.raises(InputError, match=r"already been trained for more than pretrain\.epochs=1"):
        graphter.pretrain({"pretrain.epochs": 1}, tmp_path / "flat")
    assert graphter.pretrain({}, tmp_path / "flat").epochs == 2
    graphter.pretrain(EXACT | {"pretrain.schedule": "cosine"}, tmp_path / "cosine")
    with pytest.raises(InputError, match=r"pretrain\.epochs was 2, now 3"):
        graphter.pretrain({"pretrain.epochs": 3}, tmp_path / "cosine")


def test_the_average_weighs_the_steps_as_a_polynomial():
    layer = torch.nn.Linear(1, 1, bias=False).double()
    average, steps = RunningAverage(layer), torch.arange(50.0, dtype=torch.float64)
    for step in steps.tolist():
        layer.weight.data.fill_(step)
        average.update(int(step))
    weights = (steps[:, None] + torch.arange(1, 9)).prod(1)
    assert average.module.weight.item() == pytest.approx((weights @ steps / weights.sum()).item())


def test_the_saved_encoder_is_the_average(tmp_path):
    encoder = graphter.load_encoder(graphter.pretrain(EXACT, tmp_path).encoder)
    state = torch.load(tmp_path / "state.pt")
    for name, weights in encoder.named_parameters():
        assert torch.equal(weights, state["average"][name])
        assert not torch.equal(weights, state["network"][f"encoder.{name}"])


def test_a_time_budget_ends_within_an_epoch_and_can_be_raised(tmp_path, second_per_step):
    first = graphter.pretrain(ENDLESS | {"pretrain.time_budget": "2s"}, tmp_path / "pieces")
    assert (first.epochs, first.steps) == (0, 2) and 0 < first.loss < 10
    assert graphter.pretrain({}, tmp_path / "pieces") == first
    assert "step 2 of epoch 2" in invoke("pretrain", "pretrain.time_budget=0.1m", "--out", tmp_path / "pieces").stdout
    assert graphter.load_encoder(tmp_path / "pieces").pretraining.steps == 2
    graphter.pretrain({"pretrain.epochs": 2}, tmp_path / "pieces")
    graphter.pretrain(EXACT, tmp_path / "whole")
    assert_same_runs(tmp_path / "whole", tmp_path / "pieces")


def test_the_earlier_of_two_limits_ends_a_run(tmp_path, second_per_step):
    result = graphter.pretrain(EXACT | {"pretrain.time_budget": "20m"}, tmp_path)
    assert (result.epochs, result.steps) == (2, 0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"pretrain.time_budget": "soon"}, "is not a duration"), ({"pretrain.schedule": "cosine"}, "needs pretrain")],
)
def test_a_budget_that_cannot_be_kept_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        graphter.load_config({"pretrain.time_budget": "20m"} | changes)
