import json
import socket
import subprocess
import sys
import time

import h5py
import numpy as np
import torch

TINY = {
    "data.points": 24,
    "data.limit": 30,
    "model.k": 4,
    "model.width": 0.0625,
    "pretrain.epochs": 2,
    "pretrain.batch_size": 8,
    "probe.epochs": 2,
    "probe.batch_size": 8,
    "device": "cpu",
}


def arguments(settings):
    return [f"{key}={'null' if value is None else value}" for key, value in settings.items()]


def start(module, *words, prefix=(), **options):
    command = [*prefix, sys.executable, "-m", module, *map(str, words)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def finish(process, code=0):
    """The process's stdout and stderr, once it has ended with `code`."""
    try:
        out, err = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == code, out + err
    return out, err


def run_json(module, *words, code=0, **options):
    return json.loads(finish(start(module, *words, "--json", **options), code)[0])


def wait_until(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.05)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def assert_relative(actual, expected, tolerance=1e-8):
    """The largest difference is within `tolerance` of the largest value."""
    actual, expected = torch.as_tensor(actual).detach().double(), torch.as_tensor(expected).detach().double()
    assert actual.shape == expected.shape
    assert (actual - expected).abs().max() <= tolerance * expected.abs().max()


def assert_same_weights(first, second, tolerance=1e-8):
    """For the networks in two state files."""
    first, second = (torch.load(path, weights_only=True)["network"] for path in (first, second))
    torch.testing.assert_close(first, second, rtol=0, atol=tolerance)


def write_hdf5_set(folder, sizes=(("train", 25), ("train", 15), ("test", 12)), points=32):
    """Blobs stretched along one of three axes, in the ModelNet40 layout. Point 0 of a shape holds its serial."""
    folder.mkdir(parents=True)
    random, serial, lists = np.random.default_rng(0), 0, {}
    for split, size in sizes:
        labels = np.arange(size) % 3
        clouds = random.normal(size=(size, points, 3)) * (0.1 + 0.4 * np.eye(3)[labels][:, None])
        clouds[:, 0, 0] = (serial + np.arange(size)) / 1024
        serial += size
        name = f"ply_data_{split}{len(lists.setdefault(split, []))}.h5"
        lists[split].append(f"data/modelnet40_ply_hdf5_2048/{name}\n")
        with h5py.File(folder / name, "w") as file:
            file["data"], file["label"] = clouds.astype(np.float32), labels[:, None].astype(np.uint8)
    for split, lines in lists.items():
        (folder / f"{split}_files.txt").write_text("".join(lines))
    (folder / "shape_names.txt").write_text("long\nwide\ntall\n")
    return folder
