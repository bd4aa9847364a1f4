import json

import numpy as np
import pytest
from matplotlib import colors, image

import graphter
from graphter.visualization import pictures, plots
from tests.support.helpers import TINY, arguments
from tests.unit.graphter.test_cli import invoke


@pytest.fixture(scope="module")
def segmenter(tmp_path_factory):
    return graphter.probe("random", {**TINY, "task": "segmentation"}, tmp_path_factory.mktemp("parts")).model


def test_every_variant_marks_its_moved_points():
    figure = pictures.show_transforms(graphter.load_config(TINY), 3, None)
    marked = [(axes.collections[0].get_facecolors() == colors.to_rgba("#d62728")).all(1).sum() for axes in figure.axes]
    assert marked == [0, 6, 6, 6, 6] * 4


def test_true_and_predicted_parts_share_their_points_and_colours():
    clouds, truth = np.random.default_rng(0).normal(size=(2, 9, 3)), np.arange(18).reshape(2, 9) % 3
    predicted = np.stack([truth[0], 0 * truth[1]])
    dots = [axes.collections[0] for axes in plots.segmentations(clouds, truth, predicted, "ab", "", "y").axes]
    assert np.array_equal(dots[0].get_offsets(), dots[2].get_offsets())
    assert np.array_equal(dots[0].get_facecolors(), dots[2].get_facecolors())
    assert not np.array_equal(dots[1].get_facecolors(), dots[3].get_facecolors())


def test_the_commands_write_pictures(segmenter, hdf5_set, tmp_path):
    (hdf5_set / "shape_names.txt").write_text("$\\nosuch{$\n<b>x</b>\n_tall\n")  # names are text, not formulas
    for words in (
        ["transforms", *arguments(TINY), f"data.source={hdf5_set}"],
        ["parts", segmenter, "--shapes", 3],
        ["embeddings", segmenter, f"data.source={hdf5_set}", "--split", "train"],
        ["embeddings", "random", *arguments(TINY)],
    ):
        result = json.loads(invoke("show", *words, "--out", tmp_path / "new/picture.PNG", "--json").stdout)
        pixels = image.imread(result["picture"])[..., :3]
        assert (np.ptp(pixels, axis=2) > 0.2).sum() > 300  # coloured dots
    invoke("show", "parts", segmenter, "--out", tmp_path / "parts.pdf")
    assert (tmp_path / "parts.pdf").read_bytes().startswith(b"%PDF")


def test_wrong_requests(segmenter, hdf5_set, tmp_path):
    classifier = graphter.probe("random", TINY, tmp_path / "classes").model
    for words, message in [
        (["transforms", "--out", segmenter], "not a picture's name"),
        (["transforms", "--shape", 5000], "beyond the 1200 training shapes"),
        (["parts", classifier], "task=segmentation"),
        (["parts", segmenter, f"data.source={hdf5_set}"], "lacks this model's categories"),
        (["embeddings", classifier, "data.limit=3"], "at least 4 shapes"),
    ]:
        assert message in invoke("show", *words, code=2).stderr
