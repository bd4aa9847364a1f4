"""Finalists and verdicts, with real training but without Ray."""

import shutil
from pathlib import Path

import h5py
import mlflow
import numpy as np
import pytest
import torch

import graphter
from graphter import InputError
from graphter.config import settings
from graphter.data.dataset import Dataset
from graphter.evaluation.scoring import answers, score
from sweeps.analysis.finals import finals_of
from sweeps.analysis.summary import summarise
from sweeps.config.spec import METRICS
from sweeps.records import Sweep
from sweeps.report.files import write_report
from sweeps.search import scheduler
from sweeps.tracking import syncing
from sweeps.tracking.model_entry import from_trial, winner_of
from sweeps.tracking.store import Store
from sweeps.trial import preflight
from sweeps.uncertainty import estimate
from tests.support.helpers import TINY
from tests.support.simulation import simulate
from tests.support.sweeps import FIVE_DIMENSIONS, begin, make_spec, run_here, summary_of, trial
from tests.unit.graphter.test_cli import invoke

SPACE = {"model.k": [2, 3, 4, 5]}
FINALS = ["finalists.top=2", "finalists.seeds=2"]


def test_the_test_split_decides_nothing(hdf5_set, tmp_path):
    relabelled = shutil.copytree(hdf5_set, tmp_path / "relabelled")
    with h5py.File(relabelled / "ply_data_test0.h5", "r+") as file:
        file["label"][:] = (file["label"][:] + 1) % 3
    true, false = (
        summary_of(
            run_here(
                make_spec(tmp_path, SPACE, [*FINALS, f"data.source={data}", "data.val_fraction=0.3"]), tmp_path / name
            )
        )
        for name, data in [("true", hdf5_set), ("false", relabelled)]
    )
    assert all(true[key] == false[key] for key in ("trials", "ranking", "finalists"))
    assert true["verdicts"]["runner_up"] == false["verdicts"]["runner_up"]
    assert true["best"]["encoder"].split("/")[-3:] == false["best"]["encoder"].split("/")[-3:]
    assert true["best"]["metrics"]["test/accuracy"] > false["best"]["metrics"]["test/accuracy"] + 0.3
    tested = [file.parent.parent.parent.name for file in (tmp_path / "true").glob("finalists/*/*/test/trial.json")]
    assert tested == [f"{true['best']['number']:04d}"] * 2
    assert not any(name.startswith("test/") for each in true["trials"] + true["finalists"] for name in each["metrics"])


@pytest.mark.parametrize("task", ["classification", "segmentation"])
def test_the_winners_figures_are_those_of_plain_runs_on_its_seeds(tmp_path, task):
    spec = make_spec(tmp_path, {"model.k": [3, 4]}, [*FINALS, "finalists.probe=head", f"task={task}"])
    summary, metric = summary_of(run_here(spec, tmp_path / "sweep")), spec.metric.replace("val", "test")
    best, plain = summary["best"], {"pretrained": [], "untrained": []}
    assert best["metrics"][spec.metric] == max(each["metrics"][spec.metric] for each in summary["finalists"])
    for seed in best["seeds"]:
        config = {**TINY, **best["params"], "task": task, "seed": seed, "probe.kind": "head"}
        encoder = graphter.pretrain(config, tmp_path / f"{seed}").encoder
        for name, source in [("pretrained", encoder), ("untrained", "random")]:
            plain[name].append(graphter.probe(source, config, tmp_path / f"{seed}-{name}", test=True).metrics[metric])
    assert best["seeds"] == [1000, 1001] and graphter.load_encoder(best["encoder"]).config.seed == 1000
    assert best["metrics"][metric] == pytest.approx(np.mean(plain["pretrained"]))
    assert summary["baseline"]["metrics"][metric] == pytest.approx(np.mean(plain["untrained"]))
    gain = np.mean(plain["pretrained"]) - np.mean(plain["untrained"])
    assert summary["verdicts"]["untrained"]["difference"] == pytest.approx(gain, abs=1e-12)
    assert Path(best["encoder"]).with_name("picture.png").read_bytes().startswith(b"\x89PNG")

    model = graphter.load_model(tmp_path / "1000-pretrained")
    shapes = Dataset(model.config.data).load("val").subset(torch.arange(23))  # classes of unequal sizes
    for name in METRICS[task]:
        each = answers(model, shapes, "val", graphter.Reporter()).shape_scores(name[4:])
        assert np.mean(each) == pytest.approx(score(model, shapes, "val", graphter.Reporter())[name])


def test_comparisons_and_the_winners_curve_are_those_of_plain_runs(tmp_path):
    probes = [{"label_fraction": 0.5}, {"kind": "finetune", "epochs": 1}]
    search = {"rungs": [0.5], "pruner": "none"}
    run_here(make_spec(tmp_path, {"model.k": [3]}, FINALS, **search), tmp_path / "sweep")
    spec = make_spec(tmp_path, {"model.k": [3]}, [*FINALS, f"finalists.compare={probes}"], **search)
    sweep = run_here(spec, tmp_path / "sweep")
    summary, plain, on_val = summary_of(sweep), {"pretrained": [], "untrained": []}, []
    for seed in summary["best"]["seeds"]:
        config = {**TINY, "model.k": 3, "seed": seed}
        encoder = graphter.pretrain(config, tmp_path / f"{seed}").encoder
        on_val.append(graphter.probe(encoder, config, tmp_path / f"{seed}-val").metrics["val/accuracy"])
        for name, source in [("pretrained", encoder), ("untrained", "random")]:
            few, tuned = (
                graphter.probe(
                    source, config | settings.flat({"probe": probe}), tmp_path / f"{seed}-{name}-{place}", test=True
                )
                for place, probe in enumerate(probes)
            )
            linear = graphter.probe(tuned.model, {"probe.kind": "linear"}, tmp_path / f"{seed}-{name}", test=True)
            plain[name].append([each.metrics["test/accuracy"] for each in (few, tuned, linear)])
    rows, means = summary["comparisons"], {name: np.mean(scores, 0) for name, scores in plain.items()}
    assert [(row["probe"], row["then_linear"]) for row in rows] == [
        (probes[0], False), (probes[1], False), (probes[1], True)
    ]  # fmt: skip
    for name, expected in {**means, "gain": means["pretrained"] - means["untrained"]}.items():
        assert [row[name]["mean"] for row in rows] == pytest.approx(expected, abs=1e-12)
    curve = {point["epoch"]: point["mean"] for point in summary["curve"]}
    assert list(curve) == [0, 1, 2] and curve[2] == pytest.approx(np.mean(on_val))
    assert curve[0] == pytest.approx(summary["baseline"]["metrics"]["val/accuracy"])
    assert "kind=finetune epochs=1, then linear" in write_report(sweep, tmp_path).report.read_text()


def test_finals_on_larger_clouds_register_the_encoder_that_was_scored(tmp_path):
    sweep = run_here(make_spec(tmp_path, {"model.k": [3]}, [*FINALS, "finalists.probe.points=40"]), tmp_path / "sweep")
    winner = winner_of(sweep, sweep.trials(), finals_of(sweep, sweep.trials()))
    summary, entry = summary_of(sweep), from_trial(sweep, winner)
    plain = graphter.pretrain({**TINY, "model.k": 3, "seed": 1000}, tmp_path / "plain").encoder
    by_hand = graphter.probe(plain, {"data.points": 40, "model.k": 5}, tmp_path / "by-hand")
    by_key = graphter.probe(plain, {"probe.points": 40}, tmp_path / "by-key")
    assert by_hand.metrics == by_key.metrics and by_hand.metrics.items() <= winner.metrics.items()
    assert summary["best"]["encoder"] == str(entry.encoder)
    clouds, registered = torch.rand(2, 40, 3), graphter.load_encoder(entry.encoder)
    assert torch.equal(registered(clouds), graphter.load_encoder(by_hand.model)(clouds))
    assert registered.preprocessing.points == entry.settings["data.points"] == 40
    assert graphter.load_model(sweep.path / "baselines/untrained-model.k=3-seed=1000").config.model.k == 5


def test_a_sweep_that_only_finetunes_keeps_the_finetuned_encoder(tmp_path):
    given = graphter.pretrain(TINY, tmp_path / "given").encoder
    sweep = run_here(make_spec(tmp_path, None, [f"encoder={given}", "probe.kind=finetune"]), tmp_path / "sweep")
    kept, clouds = summarise(sweep).best.encoder, torch.rand(2, 24, 3)
    assert torch.equal(graphter.load_encoder(kept)(clouds), graphter.load_model(kept.parent).encoder(clouds))


def test_a_probe_that_the_data_cannot_give_is_refused_before_any_trial(hdf5_set, tmp_path):
    invoke("data", "prepare", hdf5_set, "data.points=32", "--out", tmp_path / "set.h5")
    spec = make_spec(tmp_path, SPACE, [f"data.source={tmp_path / 'set.h5'}", "finalists.compare={points: 5000}"])
    with pytest.raises(InputError, match=r"5000 points are asked for.*probe.points"):
        preflight.inspect(spec)


def finish_finalists(sweep, accuracies):
    """Each setting's accuracy on each seed; None fails."""
    while (run := scheduler.next_run(sweep)).role == "finalist":
        accuracy = accuracies[run.number][run.seed - 1000]
        scored = run.model_copy(update={"scores": () if accuracy is None else trial(0, [accuracy] * 2).scores})
        sweep.write(scored.finished("failed" if accuracy is None else "complete"))
    return finals_of(sweep, sweep.trials())


def test_who_wins(tmp_path):
    def spec(*changes):
        return make_spec(tmp_path, SPACE, changes, sampler="grid")

    sweep = begin(tmp_path, spec())
    for number, (accuracy, state) in enumerate(
        [(0.9, "complete"), (0.8, "complete"), (0.99, "pruned"), (0.7, "complete")]
    ):
        sweep.write(trial(number, [accuracy] * 2, state, {"model.k": 2 + number}))
    accuracies = {0: [0.95, 0.6, 0.6], 1: [0.8, 0.8, 0.8], 3: [1.0, None, 1.0]}
    finals = finish_finalists(begin(tmp_path, spec(*FINALS)), accuracies)
    assert [each.trial.number for each in finals.finalists] == [1, 0] and finals.winner.runs[0].seed == 1000

    sweep = begin(tmp_path, spec("finalists.top=3", "finalists.seeds=3"))
    assert finals_of(sweep, sweep.trials()).winner is None
    finals = finish_finalists(sweep, accuracies)
    assert [(each.trial.number, each.state) for each in finals.finalists] == [
        (1, "complete"),
        (0, "complete"),
        (3, "failed"),
    ]
    for changes in ([], FINALS, ["finalists.seeds=3", "finalists.probe=head"]):
        with pytest.raises(InputError, match="finalists"):
            begin(tmp_path, spec(*changes))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("finalists.seeds=1", "finalists.seeds=1 is not allowed"),
        ("finalists.probe=dear", "probe.kind=dear is not allowed"),
        ("finalists.compare=[head, {label_fraction: 10}]", "finalists.compare.label_fraction=10 is not allowed"),
        ("finalists.probe.epoch=3", "Did you mean finalists.probe.epochs"),
        *((f"registry.name={name}", "registry.name=.* is not allowed") for name in ("<b>x</b>", "it's", "=1+1")),
        *((f"name={name}", "name=.* is not allowed") for name in ("<b>x</b>", "it's", "=1+1")),
    ],
)
def test_wrong_finals_and_names(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        make_spec(tmp_path, FIVE_DIMENSIONS, [change])


@pytest.mark.slow
def test_finals_added_later_take_over_the_headline_and_the_alias(tmp_path):
    store = Store.of(tmp_path, local=True)
    for changes in ([], FINALS):
        sweep = run_here(make_spec(tmp_path, SPACE, [*changes, "registry.name=shared"]), tmp_path / "tiny")
        synced = syncing.sync(sweep, store)
    best, client = summary_of(Sweep.open(sweep.path))["best"], mlflow.MlflowClient(store.uri)
    assert (best["model_uri"], best["predictor_uri"]) == ("models:/shared@best", "models:/shared-predictor@best")
    runs, summary = client.search_runs([synced.experiment_id], order_by=["metrics.rank"]), summary_of(sweep)
    assert [int(run.data.tags["graphter.trial"][-4:]) for run in runs[:4]] == summary["ranking"]
    assert summary["ranking"][:2] == [each["number"] for each in summary["finalists"]]
    assert [run.data.tags.get("rank") for run in runs[:5]] == ["1", "2", "3", "4", None]
    for run, number in zip(runs, summary["ranking"], strict=False):
        assert run.data.metrics["score"] == summary["trials"][number]["metrics"]["val/accuracy"]
    finals = [each["metrics"]["val/accuracy"] for each in summary["finalists"]]
    assert [run.data.metrics.get("final_score") for run in runs[:3]] == pytest.approx([*finals, None])
    (seed,) = (
        run for run in runs if run.data.tags.get("graphter.trial") == f"finalists/{best['number']:04d}/seed-1000"
    )
    assert [file.path for file in client.list_artifacts(seed.info.run_id)] == ["picture.png"]
    for name in ("shared", "shared-predictor"):
        version = client.get_model_version_by_alias(name, "best")
        assert (int(version.version), version.run_id) == (2, seed.info.run_id)
        assert all(label in version.description for label in ("Test:", "Untrained:", "Classes:", "Data:", "±"))

    (parent,) = (run for run in runs if "graphter.trial" not in run.data.tags)
    assert "an untrained encoder (" in parent.data.tags["mlflow.note.content"]
    client.set_tag(parent.info.run_id, "mlflow.note.content", "A colleague's remark")
    longer = make_spec(tmp_path, SPACE, ["finalists.top=2", "finalists.seeds=3", "registry.name=shared"])
    syncing.sync(run_here(longer, sweep.path), store)
    assert client.get_run(parent.info.run_id).data.tags["mlflow.note.content"] == "A colleague's remark"
    assert "over 3 seeds" in client.get_model_version_by_alias("shared", "best").description


def test_an_interval_for_one_seed_is_students_over_the_shapes():
    assert estimate([[0.5, 0.6, 0.7]]) == pytest.approx((0.6, 4.30265 * 0.1 / 3**0.5), rel=1e-5)


def test_an_interval_for_seeds_alone_is_students():
    found = estimate([[0.5] * 40, [0.6] * 40, [0.7] * 40])
    assert found == pytest.approx((0.6, 4.30265 * 0.1 / 3**0.5), rel=1e-5)
    assert [estimate(np.tile([gap, gap, 0], (3, 50))).verdict for gap in (1, -1, 0)] == [
        "better",
        "worse",
        "cannot be told apart",
    ]


@pytest.mark.parametrize("seed_noise", [0.0, 0.15])
def test_intervals_cover_the_truth_and_equal_settings_are_seldom_told_apart(seed_noise):
    rates = simulate(400, seed_noise)
    assert 0.92 <= rates["the test interval covers the truth"] <= 0.98
    assert rates["the winner differs from an equal untrained encoder"] <= 0.075
    assert rates["the winner differs from an equal runner-up"] <= 0.05
    assert simulate(50, seed_noise, gain=1.5)["the winner differs from an equal untrained encoder"] > 0.9
