"""`graphter-sweep bench` does its work through every interface. How long that takes is no matter here."""

import pytest

import sweeps
from graphter import InputError
from sweeps.bench.features import FEATURES
from tests.support.helpers import run_json

pytestmark = pytest.mark.slow
SMALL = ("data.points=24", "model.k=4", "model.width=0.0625", "--scale", 1e-9)


def test_a_command_is_held_against_its_reference_and_no_record_is_left(tmp_path):
    found = run_json("sweeps", "bench", *SMALL, "--only", "one-file", "--only", "proposal", "--storage", tmp_path)
    torch, command, proposal = found["timings"]
    assert (torch["reference_seconds"], command["reference_seconds"]) == (None, torch["seconds"])
    assert 1e8 < torch["peak_bytes"] < command["peak_bytes"]
    assert (proposal["size"], proposal["unit"]) == (100, "trials") and not list(tmp_path.iterdir())
    with pytest.raises(InputError, match="Use one of: embed, predict"):
        sweeps.benchmark(only=["everything"])


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", FEATURES)
def test_every_interface_is_timed(name):
    timings = run_json("sweeps", "bench", *SMALL, "--only", name)["timings"]
    assert [each["interface"] for each in timings] == list(FEATURES[name].interfaces)
    assert all(each["seconds"] > 0 and each["peak_bytes"] > 0 for each in timings)
