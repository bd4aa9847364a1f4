import statistics

import psutil
import pytest

from graphter.io.storage import entries
from sweeps.records import Sweep
from tests.cluster.checks import assert_mirrored
from tests.support.helpers import finish, start, wait_until
from tests.support.sweeps import FIVE_DIMENSIONS, write_spec


@pytest.mark.slow
@pytest.mark.exhaustive
def test_200_trials_hold_the_drivers_memory_flat(tmp_path):
    """With -s it also prints the pace, for docs/performance.md."""
    spec = write_spec(tmp_path, FIVE_DIMENSIONS, {"resources.concurrent_trials": 1}, trials=200, pruner="none")
    driver, megabytes = start("sweeps", "run", spec, "resources.cpus_per_worker=1", cwd=tmp_path), {}
    for count in (80, 195):  # by the first, MLflow has been imported
        wait_until(lambda n=count: len(entries(tmp_path / "runs/tiny/trials")) >= n, driver)
        megabytes[count] = psutil.Process(driver.pid).memory_info().rss / 1e6
    finish(driver)
    sweep = Sweep.open(tmp_path / "runs/tiny")
    starts = [trial.started for trial in sweep.trials()]
    for first in (10, 80, 149):
        gaps = [starts[number + 1] - starts[number] for number in range(first, first + 50)]
        print(f"from trial {first}: {statistics.median(gaps):.3f} s each")
    print(f"driver's memory by trial, in MB: {megabytes}")
    assert [trial.state for trial in sweep.trials()] == ["complete"] * 200
    assert megabytes[195] < 1.03 * megabytes[80]
    assert_mirrored(sweep, f"sqlite:///{tmp_path}/runs/mlflow.db")
