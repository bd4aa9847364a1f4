"""Machines that prepare one folder between them. Here each is a cache of its own."""

import pytest
import torch

import graphter
from graphter.data import exchange, preparation
from graphter.data.dataset import Dataset
from tests.support.helpers import TINY
from tests.support.shapes import write_meshes


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Opens the folder on a new machine, and returns its clouds and how many shapes it prepared itself."""
    write_meshes(tmp_path / "shapes", each=7)
    monkeypatch.setenv("GRAPHTER_SHAPE_EXCHANGE", str(tmp_path / "exchange"))
    prepared, prepare = [], preparation._prepare
    monkeypatch.setattr(preparation, "_prepare", lambda entry, *more: prepared.append(entry) or prepare(entry, *more))

    def open_on(name, changes=None):
        prepared.clear()
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / name))
        data = Dataset(graphter.load_config(TINY, {"data.source": tmp_path / "shapes"}, changes).data)
        return data.load("train").points[:], len(prepared)

    return open_on


def test_a_second_machine_prepares_only_what_is_lost_changed_or_abandoned(machine, tmp_path, monkeypatch):
    clouds, count = machine("first")
    taken, again = machine("second")
    assert (count, again) == (21, 0) and torch.equal(clouds, taken)
    damaged, abandoned, *_ = sorted((tmp_path / "exchange").iterdir(), key=lambda path: -path.stat().st_size)
    damaged.write_bytes(damaged.read_bytes()[:-50])
    abandoned.rename(f"{abandoned}.claim")
    monkeypatch.setattr(exchange, "PATIENCE_SECONDS", 0.3)
    taken, again = machine("third")
    assert again == 8 and torch.equal(clouds, taken)
    assert machine("third", {"data.points": 32})[1] == 21
    min((tmp_path / "shapes").glob("*/*.off")).write_text("OFF")
    for name in ("fourth", "fifth"):  # the second is told of the fault
        with pytest.raises(graphter.InputError, match=r"\.off"):
            machine(name)


def test_an_exchange_that_cannot_be_written_costs_only_time(machine, tmp_path):
    (tmp_path / "exchange").touch()
    assert machine("first")[1] == 21
