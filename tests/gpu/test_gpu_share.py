import pytest
import torch

from graphter import RunError
from graphter.objectives.network import PretextNetwork
from sweeps.records import Sweep, Trial
from sweeps.trial import preflight
from sweeps.trial.order import Order
from sweeps.trial.worker import run_trial
from tests.support.sweeps import make_spec, run_here


@pytest.mark.gpu
def test_a_trial_over_its_share_of_a_gpu_fails_alone_and_says_what_to_lower(tmp_path):
    large = ["device=cuda", "data.points=4096", "data.limit=64", "pretrain.batch_size=64", "pretrain.epochs=1"]
    spec = make_spec(tmp_path, {"model.width": [4, 0.125]}, large)
    (tmp_path / "sweep").mkdir()
    sweep = Sweep.begin(tmp_path / "sweep", spec, *preflight.inspect(spec))
    greedy, modest = (
        sweep.write(Trial(number=number, params={"model.width": width}, started=0))
        for number, width in enumerate([4, 0.125])
    )
    try:
        torch.cuda.reset_peak_memory_stats()
        with pytest.raises(RunError, match=r"Lower pretrain\.batch_size, .* raise resources\.gpus_per_worker"):
            run_trial(sweep, Order(greedy.key), cpus=1, gpus=0.25)
        assert torch.cuda.max_memory_reserved() <= torch.cuda.mem_get_info()[1] / 4
        run_trial(sweep, Order(modest.key), cpus=1, gpus=0.25)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert sweep.read(modest.key).state == "complete"


def test_running_out_of_gpu_memory_names_the_keys_to_change(tmp_path, monkeypatch):
    def too_large(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(PretextNetwork, "forward", too_large)
    with pytest.raises(
        RunError, match=r"Lower pretrain\.batch_size, data\.points or model\.width\. Or raise resources"
    ):
        run_here(make_spec(tmp_path), tmp_path / "sweep")
