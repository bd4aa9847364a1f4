"""`embed --append`, and `similar` in a large index."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import graphter
from graphter import InputError
from graphter.inference import similarity
from graphter.models.encoder import Encoder
from tests.support.scans import SMALL, boxes, write_table


@pytest.fixture
def encoder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("library").mkdir()
    for at, cloud in enumerate(boxes(4)):
        write_table(f"library/{at}.xyz", cloud)
    return Encoder(graphter.load_config(SMALL)).freeze()


def test_only_new_and_changed_shapes_are_embedded(encoder, monkeypatch):
    assert graphter.embed(encoder, "library", out="index.npz", append=True).added == 4
    calls = []
    encoder.register_forward_pre_hook(lambda _, given: calls.extend(given[0]))
    for name, cloud in zip("15", boxes(2, seed=1), strict=True):
        write_table(f"library/{name}.xyz", cloud)
    grown = graphter.embed(encoder, ["library/1.xyz", "library/5.xyz", "library/2.xyz"], out="index.npz", append=True)
    assert (grown.added, grown.replaced, len(calls)) == (1, 1, 2)
    assert graphter.embed(encoder, Path("library").absolute(), out="index.npz", append=True).added == 0
    Path("elsewhere").mkdir()
    shutil.move("library", "elsewhere")
    monkeypatch.chdir("elsewhere")
    assert graphter.embed(encoder, "library", out="../index.npz", append=True).added == 0 and len(calls) == 2
    fresh, stored = graphter.embed(encoder, "library"), np.load("../index.npz")
    assert np.array_equal(stored["features"], fresh.features) and stored["names"].tolist() == fresh.names


def test_an_index_loses_nothing(encoder):
    first = graphter.embed(encoder, "library", out="index.npz")
    np.savez("index.npz", **{key: own for key, own in np.load("index.npz").items() if key not in ("places", "digests")})
    assert graphter.embed(encoder, "library/0.xyz", out="index.npz", append=True).names == first.names
    for seed in (1, 2, 2):
        grown = graphter.embed(encoder, boxes(2, seed=seed), out="index.npz", append=True)
    assert grown.names == [*first.names, *"4567"] and np.array_equal(grown.features[:4], first.features)
    with pytest.raises(InputError, match="another encoder"):
        graphter.embed(Encoder(graphter.load_config(SMALL, {"seed": 1})), "library", out="index.npz", append=True)
    assert len(np.load("index.npz")["names"]) == 8


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_large_index_gives_the_plain_formulas_answer(encoder, monkeypatch, save):
    monkeypatch.setattr(similarity, "_VALUES_AT_ONCE", 256 * 300)
    own = graphter.embed(encoder, "library", out="index.npz").features
    features = np.r_[own[0] + np.random.default_rng(0).normal(0, 0.01, (2000, 256)), own].astype(np.float32)
    save("index.npz", **{**np.load("index.npz"), "features": features, "names": np.arange(2004).astype(str)})
    standard = (features - features.mean(0, np.float64)) / features.std(0, np.float64)
    standard /= np.linalg.norm(standard, axis=1, keepdims=True)
    for query, cosines in zip(
        graphter.similar(encoder, "library", "index.npz").queries, standard[-4:] @ standard.T, strict=True
    ):
        assert [match.similarity for match in query.matches] == pytest.approx(np.sort(cosines)[:-6:-1], abs=1e-3)
        assert int(query.matches[0].name) == cosines.argmax()
