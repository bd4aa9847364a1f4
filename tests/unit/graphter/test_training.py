import json
import math
import shutil

import pytest
import torch

import graphter
from graphter import InputError
from graphter.data.dataset import Dataset
from graphter.errors import DivergedError, Interrupted
from graphter.evaluation import cache
from graphter.io.history import read_history
from graphter.io.storage import exclusive
from graphter.models.encoder import Encoder
from graphter.models.predictor import Predictor
from graphter.runs.probing import run_probe
from graphter.training import loop
from graphter.training.schedule import Schedule
from tests.support.helpers import TINY, assert_same_weights, write_hdf5_set

EXACT = {**TINY, "precision": "float64"}


class StopAfter(graphter.Reporter):
    def __init__(self, steps):
        self.left = steps

    def should_stop(self):
        self.left -= 1
        return self.left == 0


class CrashAt(graphter.Reporter):
    def __init__(self, step):
        self.step, self.seen = step, []

    def progress(self, stage, done, total):
        if stage == "pretrain":
            self.seen.append(done)
            if done == self.step:
                raise ZeroDivisionError


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    return graphter.pretrain(EXACT, tmp_path_factory.mktemp("pretrained")).encoder.parent


def losses(folder):
    return [row["loss"] for row in read_history(folder)]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}


def test_a_run_folder_describes_itself(pretrained):
    assert set(contents(pretrained)) == {"config.yaml", "run.json", "metrics.jsonl", "encoder.pt", "state.pt"}
    encoder = graphter.load_encoder(pretrained)
    assert graphter.load_config(pretrained / "config.yaml") == encoder.config == graphter.load_config(EXACT)
    assert not encoder.training and encoder.pretraining.epochs == 2
    clouds = torch.randn(3, 50, 3)
    assert encoder(clouds).shape == (3, 50, 64)
    torch.testing.assert_close(encoder.embed(clouds)[1:2], encoder.embed(clouds[1:2, torch.randperm(50)]))


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_interrupted_pretraining_gives_the_same_weights(tmp_path, optimizer):
    config = {**EXACT, "pretrain.optimizer": optimizer}
    graphter.pretrain(config, tmp_path / "whole")
    for steps in (3, 1, 2):  # within an epoch, at its last step, and in the next
        with pytest.raises(Interrupted):
            graphter.pretrain(config, tmp_path / "pieces", StopAfter(steps))
    graphter.pretrain(config, tmp_path / "pieces")
    assert_same_weights(tmp_path / "whole/state.pt", tmp_path / "pieces/state.pt", 0)
    assert losses(tmp_path / "whole") == losses(tmp_path / "pieces")


@pytest.mark.parametrize(("interval", "resumes_at"), [(1e9, 5), (0, 7)])
def test_a_crash_loses_only_what_came_after_the_last_save(pretrained, tmp_path, monkeypatch, interval, resumes_at):
    monkeypatch.setattr(loop, "SAVE_INTERVAL_SECONDS", interval)
    with pytest.raises(ZeroDivisionError):
        graphter.pretrain(EXACT, tmp_path, CrashAt(7))
    graphter.pretrain(EXACT, tmp_path, second := CrashAt(None))
    assert second.seen[0] == resumes_at
    assert_same_weights(pretrained / "state.pt", tmp_path / "state.pt", 0)


@pytest.mark.parametrize(
    "damage",
    [lambda whole: whole[:-100], lambda whole: b"", lambda whole: whole[:60_000] + bytes(4096) + whole[64_096:], None],
    ids=["truncated", "empty", "a block of zeros", "gone"],
)
def test_a_damaged_checkpoint_costs_only_the_work_since_the_one_before(pretrained, tmp_path, monkeypatch, damage):
    monkeypatch.setattr(loop, "SAVE_INTERVAL_SECONDS", 0)
    with pytest.raises(ZeroDivisionError):
        graphter.pretrain(EXACT, tmp_path, CrashAt(7))
    newest = tmp_path / "state.pt"
    newest.write_bytes(damage(newest.read_bytes())) if damage else newest.unlink()
    (tmp_path / ".state.pt.0123abcd.partial").write_text("left by a killed process")
    graphter.pretrain(EXACT, tmp_path, second := CrashAt(None))
    assert second.seen[0] == 6
    assert_same_weights(pretrained / "state.pt", newest, 0)
    assert contents(tmp_path).keys() == contents(pretrained).keys()


def test_without_a_whole_checkpoint_only_a_first_epoch_is_repeated_unasked(pretrained, tmp_path):
    with pytest.raises(ZeroDivisionError):
        graphter.pretrain(EXACT, tmp_path, CrashAt(5))
    (tmp_path / "state.pt").write_text("torn")
    graphter.pretrain(EXACT, tmp_path)
    assert_same_weights(pretrained / "state.pt", tmp_path / "state.pt", 0)
    (tmp_path / "state.pt").write_text("torn")
    before = contents(tmp_path)
    with pytest.raises(InputError, match=r"state\.pt is damaged"):
        graphter.pretrain(EXACT, tmp_path)
    assert contents(tmp_path) == before


def test_a_run_is_not_kept_in_a_folder_named_after_an_address(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="only sweeps"):
        graphter.pretrain(TINY, "s3://bucket/run")


def test_bf16_changes_only_the_products_of_pretraining(tmp_path):
    exact, rough = (
        graphter.pretrain({**TINY, "pretrain.lr": 1e-9, "precision": name}, tmp_path / name)
        for name in ("float32", "bf16")
    )
    assert rough.loss != exact.loss and rough.loss == pytest.approx(exact.loss, rel=0.1)
    assert graphter.load_encoder(rough.encoder)(torch.randn(1, 24, 3)).dtype == torch.float32


def test_an_interrupted_head_gives_the_same_weights(pretrained, tmp_path):
    whole = graphter.probe(pretrained, {"probe.kind": "head"}, tmp_path / "whole")
    with pytest.raises(Interrupted):
        graphter.probe(pretrained, {"probe.kind": "head"}, tmp_path / "pieces", StopAfter(6))
    assert graphter.probe(pretrained, {"probe.kind": "head"}, tmp_path / "pieces").metrics == whole.metrics
    assert_same_weights(tmp_path / "whole/state.pt", tmp_path / "pieces/state.pt", 0)


def test_the_pretext_task_is_learnt(tmp_path):
    task = {"transform.kind": "translation", "transform.isotropic": False, "transform.magnitude": 2}
    sizes = {"data.limit": 400, "model.width": 0.125, "pretrain.epochs": 3, "pretrain.lr": 0.02}
    result = graphter.pretrain({**TINY, **task, **sizes}, tmp_path)
    assert result.loss < 0.75 * result.guess_loss


@pytest.mark.parametrize("kind", ["linear", "head", "finetune"])
def test_a_saved_model_gives_the_reported_scores(hdf5_set, tmp_path, kind):
    config = {**TINY, "data.source": hdf5_set, "model.width": 0.25, "probe.kind": kind, "probe.epochs": 10}
    first = graphter.probe("random", {**config, "probe.lr": 0.02}, tmp_path / "run")
    assert set(first.metrics) == {"val/accuracy", "val/class_accuracy"}
    before = contents(tmp_path / "run")
    tested = graphter.probe("random", {**config, "probe.lr": 0.02}, tmp_path / "run", test=True)
    assert contents(tmp_path / "run") == before
    model = graphter.load_model(first.model)
    test = Dataset(model.config.data).load("test")
    assert model.classes == ["long", "wide", "tall"]
    predicted = model(test.points, size=test.radii).argmax(1)
    assert (predicted == test.labels).double().mean() == tested.metrics["test/accuracy"] > 0.8


def test_a_frozen_encoder_stays_frozen(pretrained, tmp_path):
    result = graphter.probe(pretrained, {"probe.kind": "head", "probe.recalibrate": False}, tmp_path)
    after, before = (graphter.load_encoder(path).state_dict() for path in (result.model, pretrained))
    torch.testing.assert_close(after, before, rtol=0, atol=0)
    model = Predictor(Encoder(graphter.load_config(TINY, {"probe.kind": "head"})), ["a", "b"]).train()
    assert model.head.training and not any(module.training for module in model.encoder.modules())
    assert model.encoder(torch.randn(2, 24, 3)).grad_fn is None


def test_finished_work_is_not_redone_or_overwritten(pretrained, tmp_path):
    before = contents(pretrained)
    assert graphter.pretrain(EXACT, pretrained, watcher := CrashAt(None)).epochs == 2
    assert not watcher.seen
    with pytest.raises(InputError, match=r"model\.k was 4, now 5; seed was 0, now 3"):
        graphter.pretrain({**EXACT, "model.k": 5, "seed": 3}, pretrained)
    with pytest.raises(InputError, match="holds a pretrain run"):
        graphter.probe(pretrained, {}, pretrained)
    with exclusive(pretrained), pytest.raises(InputError, match="in use by another process"):
        graphter.pretrain(EXACT, pretrained)
    assert contents(pretrained) == before

    (tmp_path / "encoder.pt").write_text("somebody's work")
    with pytest.raises(InputError, match="would be lost"):
        graphter.pretrain(EXACT, tmp_path)


def test_a_run_follows_moved_data_but_not_changed_data(hdf5_set, tmp_path):
    first = graphter.pretrain({**TINY, "data.source": hdf5_set}, tmp_path / "run")
    moved = shutil.move(hdf5_set, tmp_path / "moved")
    assert graphter.pretrain({**TINY, "data.source": moved}, tmp_path / "run") == first
    with pytest.raises(InputError, match="the data is not the same"):
        graphter.pretrain({**TINY, "data.source": write_hdf5_set(hdf5_set, points=40)}, tmp_path / "run")
    with pytest.raises(InputError, match="pretrained on"):
        graphter.probe(first.encoder, {"data.source": moved, "data.val_fraction": 0.3}, tmp_path / "probe")


def test_a_probe_belongs_to_its_encoder(pretrained, tmp_path):
    with pytest.raises(InputError, match=r"model\.width was 0\.0625, now 1"):
        graphter.probe(pretrained, {"model.width": 1}, tmp_path)
    graphter.probe(pretrained, {}, tmp_path)
    with pytest.raises(InputError, match="the encoder is not the same"):
        graphter.probe("random", EXACT, tmp_path)


def test_a_probe_may_use_larger_clouds_and_more_neighbours(pretrained, tmp_path):
    with pytest.raises(InputError, match="more than the 24 points"):
        graphter.probe(pretrained, {"model.k": 30}, tmp_path)
    result = graphter.probe(pretrained, {"model.k": 30, "data.points": 40}, tmp_path)
    assert graphter.load_encoder(result.model).layers[0].k == 30


def test_divergence_is_an_error_and_saves_nothing_broken(tmp_path):
    with pytest.raises(DivergedError, match=r"Lower pretrain\.lr"):
        graphter.pretrain({**TINY, "pretrain.lr": 1e30}, tmp_path)
    assert set(contents(tmp_path)) == {"config.yaml", "run.json"}


class RunsCode:
    def __reduce__(self):
        return pytest.exit, ("a model file ran code",)


def test_wrong_model_files(pretrained, tmp_path):
    stored, path = torch.load(pretrained / "encoder.pt", weights_only=True), tmp_path / "file.pt"
    for content, message in [({**stored, "version": 99}, "Upgrade"), ([1], "not a"), (RunsCode(), "damaged")]:
        torch.save(content, path)
        with pytest.raises(InputError, match=message):
            graphter.load_encoder(path)
    path.write_bytes((pretrained / "encoder.pt").read_bytes()[:5000])
    for load, source, message in [
        (graphter.load_encoder, path, "damaged"),
        (graphter.load_encoder, tmp_path, "holds no encoder"),
        (graphter.load_model, pretrained, "without a head"),
    ]:
        with pytest.raises(InputError, match=message):
            load(source)
    assert json.loads((pretrained / "run.json").read_text())["version"] == 2


def schedule(**changes):
    settings = {"shapes": 17, "epochs": 8, "batch_size": 8, "optimizer": "sgd", "lr": 0.1, "weight_decay": 0}
    return Schedule(stage="pretrain", seed=0, **{**settings, **changes})


def test_batches_hold_every_shape_once():
    assert [len(batch) for batch in schedule().batches(0)] == [8, 8, 1]
    assert [len(batch) for batch in schedule(allow_single=False).batches(0)] == [8, 9]
    first, second = (torch.cat(schedule().batches(epoch)).tolist() for epoch in (0, 1))
    assert first != second and sorted(first) == sorted(second) == list(range(17))


def test_sgd_follows_the_papers_schedule():
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 8, eta_min=0.001)
    for epoch in range(8):
        assert math.isclose(schedule().learning_rate(epoch, 0.7), cosine.get_last_lr()[0])
        optimizer.step()
        cosine.step()


def test_finetuning_trains_the_encoder_and_resumes(pretrained, tmp_path):
    whole = graphter.probe(pretrained, {"probe.kind": "finetune"}, tmp_path / "whole")
    tuned, before = (graphter.load_encoder(path).layers[0].weight for path in (whole.model, pretrained))
    assert not torch.equal(tuned, before)
    with pytest.raises(Interrupted):
        graphter.probe(pretrained, {"probe.kind": "finetune"}, tmp_path / "pieces", StopAfter(6))
    graphter.probe(pretrained, {"probe.kind": "finetune"}, tmp_path / "pieces")
    assert_same_weights(tmp_path / "whole/state.pt", tmp_path / "pieces/state.pt", 0)


def test_features_are_computed_once_where_they_fit(pretrained, tmp_path, monkeypatch):
    forward, clouds = Encoder.forward, []
    monkeypatch.setattr(Encoder, "forward", lambda self, points: clouds.append(len(points)) or forward(self, points))
    changes = {"probe.kind": "head", "probe.epochs": 3, "probe.recalibrate": False}
    graphter.probe(pretrained, changes, tmp_path / "kept")
    assert sum(clouds) == 30 + 30
    monkeypatch.setattr(cache, "spare_bytes", lambda device: 0)
    graphter.probe(pretrained, changes, tmp_path / "recomputed")
    assert sum(clouds) == 60 + (3 + 1) * 60  # each epoch, and calibration
    assert_same_weights(tmp_path / "kept/state.pt", tmp_path / "recomputed/state.pt")


@pytest.mark.parametrize("kind", ["linear", "head", "finetune"])
def test_a_probe_sees_only_its_share_of_the_labels(tmp_path, kind):
    config = {**TINY, "data.limit": 100, "probe.kind": kind, "probe.label_fraction": 0.2}
    data, other = (Dataset(graphter.load_config(config).data) for _ in range(2))
    labelled = data.labelled(0.2, seed=0)
    assert data.labels("train")[labelled].bincount().tolist() == [2] * 10
    assert set(data.labelled(0.001, seed=0).tolist()) < set(labelled.tolist()) != set(data.labelled(0.2, 1).tolist())
    hidden = torch.ones(100, dtype=torch.bool).index_fill(0, labelled, False)
    other.load("train").labels[hidden] = 0
    models = [
        run_probe(None, graphter.load_config(config), each, tmp_path / name, graphter.Reporter(), folds=1).model
        for name, each in [("true", data), ("changed", other)]
    ]
    torch.testing.assert_close(*(graphter.load_model(path).state_dict() for path in models), rtol=0, atol=0)
