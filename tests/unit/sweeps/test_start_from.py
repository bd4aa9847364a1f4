import pytest

import graphter
from graphter import InputError
from sweeps.search import warm_start
from sweeps.trial import preflight
from tests.support.sweeps import FIVE_DIMENSIONS, make_spec, run_here, summary_of
from tests.unit.sweeps.test_search import searched


def test_known_settings_are_tried_first(tmp_path):
    known = [{"model.k": 7, "transform": {"kind": "Rotation", "rate": "0.5"}}, {"model.k": 3}, {"model.k": 3}]
    trials = searched(make_spec(tmp_path, FIVE_DIMENSIONS, trials=5, start_from=known))
    assert [list(each.params.values()) for each in trials[:2]] == [
        ["rotation", "global", True, 0.5, 7],
        ["shear", "global", True, 0.25, 3],
    ]
    assert len({str(each.params) for each in trials}) == 5
    for wrong, message in [({"model.k": 9}, "model.k=9 is outside"), ({"seed": 1}, "seed is not in search.space")]:
        with pytest.raises(InputError, match=message):
            make_spec(tmp_path, FIVE_DIMENSIONS, start_from=[wrong])


def test_a_wider_sweep_keeps_the_trials_that_compare(tmp_path):
    earlier = run_here(make_spec(tmp_path, {"model.k": [2, 3, 4]}, sampler="grid"), tmp_path / "tiny")
    wider = {"model.k": {"low": 3, "high": 6}, "transform.kind": ["shear", "rotation"]}
    spec = make_spec(tmp_path, wider, ["name=wider"], trials=2, start_from="tiny")
    for _ in range(2):
        sweep = run_here(spec, tmp_path / "wider")
    trials = sweep.trials()
    assert [each.imported_from for each in trials] == ["tiny/trials/0001", "tiny/trials/0002", None, None]
    assert [each.scores for each in trials[:2]] == [each.scores for each in earlier.trials()[1:]]
    assert (
        trials[0].params == {"model.k": 3, "transform.kind": "shear"}
        and len({str(each.params) for each in trials}) == 4
    )
    (tmp_path / "tiny").rename(tmp_path / "gone")
    assert graphter.load_encoder(sweep.folder(trials[0])).layers[0].k == 3
    assert summary_of(run_here(spec, sweep.path))["trials"][0]["epochs"] == 2

    for changes, message in [
        (["search.start_from=tiny"], "is not a sweep"),
        (["pretrain.epochs=3"], "pretrain.epochs was 2, now 3"),
        (["search.space.model.k=[8,9]"], "model.k=4 is outside"),
        (["search.metric=val/class_accuracy"], "search.metric was"),
    ]:
        other = make_spec(
            tmp_path,
            {"model.k": [2, 3]} if "space" in changes[0] else wider,
            ["name=other", *changes],
            start_from="gone",
        )
        with pytest.raises(InputError, match=message):
            warm_start.find(other, (found := preflight.inspect(other)).inputs, found.folds, tmp_path)
