"""One driver at a time, and the threads that work beside it."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from graphter import InputError
from sweeps.background import repeating
from sweeps.records import claim
from sweeps.records.claim import claimed


@pytest.fixture(autouse=True)
def quick_leases(monkeypatch):
    monkeypatch.setattr(claim, "RENEWAL_SECONDS", 0.05)
    monkeypatch.setattr(claim, "LEASE_SECONDS", 5)


@pytest.mark.parametrize("machines", ["one", "several"])
@pytest.mark.parametrize("attempt", range(3))
def test_of_drivers_that_start_together_exactly_one_gets_the_sweep(tmp_path, monkeypatch, machines, attempt):
    if machines == "several":
        monkeypatch.setattr(claim, "_scope", lambda folder: str(threading.get_ident()))
    start, decided = threading.Barrier(4), threading.Barrier(4, timeout=60)

    def drive(_):
        start.wait()
        try:
            with claimed(tmp_path, ""):
                decided.wait()
                return True
        except InputError:
            decided.wait()
            return False

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(drive, range(4))) == 1


def test_a_driver_whose_clock_is_hours_behind_keeps_its_claim(tmp_path, monkeypatch):
    class Clock:
        monotonic, sleep = time.monotonic, time.sleep

        def time():
            return time.time() - 7200 * (threading.current_thread() is not threading.main_thread())

    monkeypatch.setattr(claim, "time", Clock)
    with claimed(tmp_path, "") as path:
        while claim._read(path).renewed > time.time() - 3600:
            time.sleep(0.01)
        monkeypatch.setattr(claim, "_scope", lambda folder: "another machine")
        with pytest.raises(InputError, match=f"in use by another process .{os.getpid()}"), claimed(tmp_path, ""):
            pass


def test_a_background_task_goes_on_after_any_error(caplog):
    rounds, third = [], threading.Event()

    def work():
        rounds.append(1)
        if len(rounds) < 3:
            raise KeyError("unforeseen")
        third.set()

    with repeating(work, 0.001):
        assert third.wait(30)
    assert caplog.text.count("KeyError: 'unforeseen'") == 1
