"""Checkpoints in torch's format from before 1.6 are read whole or refused, and never run code."""

import os
import random

import pytest
import torch

from graphter import InputError
from graphter.io.tensor_files import read_tensors


def saved(path, content):
    torch.save(content, path, _use_new_zipfile_serialization=False)
    return path


def checkpoint():
    torch.manual_seed(0)
    shared = torch.randn(4, 6, dtype=torch.float64)
    views = [shared, shared.T[1:, ::2], torch.empty(0, 3), torch.randn(3).half()]
    return {"epoch": 3, "weights": torch.nn.BatchNorm1d(5).state_dict(), "views": views}


def test_tensors_keep_their_values_types_and_views(tmp_path):
    found = read_tensors(saved(tmp_path / "old.pt", checkpoint()), "")
    torch.testing.assert_close(found, checkpoint(), rtol=0, atol=0)


def test_a_file_that_is_cut_anywhere_is_refused(tmp_path):
    whole = saved(path := tmp_path / "old.pt", checkpoint()).read_bytes()
    for end in [len(whole) - 1, *random.Random(0).sample(range(len(whole)), 100)]:
        path.write_bytes(whole[:end])
        with pytest.raises(InputError, match="is damaged"):
            read_tensors(path, "")


def test_no_code_is_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    with pytest.raises(InputError, match="not a file of weights"):
        read_tensors(saved(tmp_path / "old.pt", {"weights": Trap()}), "")
    assert not (tmp_path / "sprung").exists()
