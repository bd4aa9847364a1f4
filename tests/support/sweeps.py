from contextlib import suppress
from ipaddress import ip_address

import psutil
import torch
import yaml

from graphter.config import settings
from graphter.io.results import as_json
from sweeps.analysis.summary import summarise
from sweeps.config.loading import load_spec
from sweeps.records import Score, Sweep, Trial
from sweeps.search import warm_start
from sweeps.search.dispatch import waiting_run
from sweeps.trial import preflight
from sweeps.trial.order import Order
from sweeps.trial.worker import run_trial
from tests.support.helpers import TINY

FIVE_DIMENSIONS = {
    "transform.kind": ["translation", "rotation", "shear"],
    "transform.sampling": ["global", "local"],
    "transform.isotropic": [True, False],
    "transform.rate": {"low": 0.1, "high": 1.0},
    "model.k": {"low": 3, "high": 8},
}


def write_spec(folder, space=None, changes=(), **search):
    tree = {**TINY, **dict(changes), **({"search": {"space": space, **search}} if space is not None else {})}
    (folder / "tiny.yaml").write_text(yaml.safe_dump(tree, sort_keys=False))
    return folder / "tiny.yaml"


def make_spec(folder, space=None, overrides=(), storage=None, **search):
    return load_spec(
        str(write_spec(folder, space, **search)),
        settings.read_overrides(overrides),
        *[Sweep.specs_in(storage)] * bool(storage),
    )


def begin(storage, spec, probe_epochs=(1, 2), data="synthetic-1"):
    (storage / spec.name).mkdir(parents=True, exist_ok=True)
    return Sweep.begin(storage / spec.name, spec, {"data": data}, {}, list(probe_epochs))


def run_here(spec, folder, threads=None):
    """The whole sweep in this process, without Ray."""
    folder.mkdir(exist_ok=True)
    found, before = preflight.inspect(spec), torch.get_num_threads()
    earlier = warm_start.find(Sweep.settled(folder, spec, found.data), found.inputs, found.folds, folder.parent)
    warm_start.copy_in(sweep := Sweep.begin(folder, spec, *found), earlier)
    while waiting := waiting_run(sweep):
        run_trial(sweep, Order(sweep.write(waiting).key), threads or before, gpus=0)
    torch.set_num_threads(before)
    return sweep


def summary_of(sweep):
    """What `status --json` prints."""
    return as_json(summarise(sweep))


def trial(number, accuracies, state="complete", params=None):
    scores = [
        Score(epoch=epoch, metrics={"val/accuracy": accuracy}, time=1000.0 + epoch)
        for epoch, accuracy in enumerate(accuracies, 1)
    ]
    ended = None if state == "running" else 2000.0
    return Trial(number=number, params=params or {}, started=1000.0, state=state, scores=scores, ended=ended)


def family(process):
    return [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]


def title(process):
    with suppress(psutil.NoSuchProcess):
        return " ".join(process.cmdline()).strip()
    return ""


def listening(processes):
    addresses = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            addresses |= {link.laddr.ip for link in process.net_connections() if link.status == "LISTEN"}
    return {ip_address(address.removeprefix("::ffff:")) for address in addresses}


def assert_gone(processes, patience=20):
    _, alive = psutil.wait_procs(processes, timeout=patience)
    assert not [process.cmdline() for process in alive if process.status() != psutil.STATUS_ZOMBIE]
