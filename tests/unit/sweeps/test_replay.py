"""Replays of a recorded grid, held against real searches and against grids whose answers are known."""

import json
import math

import numpy as np
import pytest
from scipy.stats import spearmanr
from typer.testing import CliRunner

import graphter
from graphter import InputError, Reporter
from graphter.io.results import as_json
from sweeps.analysis.ranking import best_trial
from sweeps.cli.main import app
from sweeps.config import space
from sweeps.records import Score, Trial
from sweeps.replay import replay_grid
from sweeps.replay.grid import Recorded, finished_grid, recorded
from sweeps.replay.searches import compare_searches, completions, searching
from sweeps.replay.signals import compare_signals, rank_correlation
from tests.support.sweeps import begin, make_spec, run_here, trial

SPACE = {"transform.kind": ["shear", "translation"], "model.k": [2, 3, 4, 5, 6]}
CURVES = {"sampler": "grid", "pruner": "none", "rungs": [0.5], "grace_steps": 0}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("replay")
    return run_here(make_spec(folder, SPACE, **CURVES), folder / "tiny")


@pytest.mark.parametrize("pruner", ["asha", "halving"])
def test_a_replay_completes_the_trials_that_a_real_search_does(sweep, tmp_path, pruner):
    real = run_here(make_spec(tmp_path, SPACE, grace_steps=0, pruner=pruner), tmp_path / "tiny").trials()
    grid = recorded(sweep, finished_grid(sweep), Reporter())
    replayed = completions(searching(sweep, "tpe", pruner, 0, {}), grid, [1, 2], math.inf)
    completed = sorted((each for each in real if each.state == "complete"), key=lambda each: each.ended)
    assert [found.trial.params for found in replayed] == [each.params for each in completed]
    assert len(completed) < len(real)


def test_the_command_scores_the_choice_on_test_and_leaves_the_records_blind(sweep, tmp_path):
    words = ["replay", "tiny", "--times", "2", "--storage", str(sweep.path.parent)]
    found = json.loads(CliRunner().invoke(app, [*words, "--json"], catch_exceptions=False).stdout)
    best = best_trial(sweep.trials(), sweep.spec.metric)
    plain = graphter.probe(sweep.folder(best), {}, tmp_path, test=True).metrics["test/accuracy"]
    assert found["exhaustive"] == best.params and found["searches"][0]["test"]["mean"] == pytest.approx(plain)
    assert not any(b"test/" in file.read_bytes() for file in sweep.path.glob("trials/*/trial.json"))
    assert "TPE with ASHA" in CliRunner().invoke(app, words, catch_exceptions=False).stdout


def known_grid(folder, size=16):
    """The higher k, the better on validation and the worse on test. Epochs take 1 s and probes no time."""
    sweep, grid = begin(folder, make_spec(folder, {"model.k": list(range(2, 2 + size))}, **CURVES)), []
    for number, params in enumerate(space.grid(sweep.spec.space)):
        metrics = {"val/accuracy": number / size, "loss": number + 1.0, "guess_loss": (number + 1.0) ** 2}
        scores = [Score(epoch=epoch, metrics=metrics, time=0) for epoch in (1, 2)]
        done = Trial(number=number, params=params, started=0, state="complete", scores=scores)
        grid.append(Recorded(done, 1, 0, (np.arange(size) >= number).astype(float), rankme=-number))
    return sweep, grid


def test_searches_choose_on_validation_within_their_budget(tmp_path):
    sweep, grid = known_grid(tmp_path)
    rows = as_json(compare_searches(sweep, grid, {"asha": [1, 2], "halving": [1, 2]}, {}, 40, Reporter()))
    found = {(row["search"], row["budget"]): row for row in rows}
    assert found["exhaustive", 1]["test"]["mean"] == 1 / 16
    for budget in (0.125, 0.25, 0.5):
        expected = 17 / (16 * budget + 1) / 16  # the least of that many draws from 1 to 16, without replacement
        assert found["random", budget]["test"]["mean"] == pytest.approx(expected, abs=0.07)
        assert found["random", budget]["gap"]["mean"] == pytest.approx(found["random", budget]["test"]["mean"] - 1 / 16)
    assert found["random with ASHA", 0.5]["test"]["mean"] < found["random", 0.5]["test"]["mean"]


def test_only_the_budget_ends_a_replay(tmp_path):
    sweep, grid = known_grid(tmp_path, 20)
    assert len(list(completions(searching(sweep, "random", "none", 0, {}), grid, [2], math.inf))) == 20


def test_signals_point_the_way_that_they_would_be_used(tmp_path):
    found = {row.signal: (row.correlation, row.kept) for row in compare_signals(*known_grid(tmp_path))}
    assert found == {
        "validation after epoch 1": (-1, 0),
        "validation after epoch 2": (-1, 0),
        "RankMe": (1, 1),
        "a low pretext loss": (1, 1),
        "a low loss/guess": (-1, 0),
    }


@pytest.mark.parametrize("seed", range(5))
def test_the_rank_correlation_is_spearmans_with_ties(seed):
    first, noise = np.random.default_rng(seed).integers(8, size=(2, 30))
    found = rank_correlation(first, first + noise)
    assert found["correlation"] == pytest.approx(spearmanr(first, first + noise).statistic)
    assert 0 < found["low"] < found["correlation"] < found["high"] < 1
    assert rank_correlation(first, [1] * 30) == {"correlation": 0, "low": 0, "high": 0}


def test_what_cannot_be_replayed(sweep, tmp_path):
    unfinished = begin(tmp_path / "a", make_spec(tmp_path, SPACE, **CURVES))
    unfinished.write(trial(0, [0.5, 0.6], params=space.stand_ins(SPACE, {})))
    for refused, changes, message in [
        (unfinished, {}, "1 complete trials of 10 settings"),
        (begin(tmp_path / "b", make_spec(tmp_path, SPACE, pruner="none"), [2]), {}, "whole curves"),
        (sweep, {"model": {"k": 3}}, "cannot change model.k"),
        (sweep, {"search": {"rungs": "soon"}}, "search.rungs.*is not allowed"),
    ]:
        with pytest.raises(InputError, match=message):
            replay_grid(refused, changes, 2, Reporter())
