"""Records, data and claims in a real S3 server."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import graphter
from graphter import InputError
from graphter.data.dataset import Dataset
from graphter.data.sources.s3_copy import local_copy
from graphter.io import s3 as s3_module
from graphter.io.storage import entries
from sweeps.records import Sweep, claim
from sweeps.records import sweep as sweep_module
from sweeps.records.claim import claimed, live_claim
from tests.cluster.services import SECRET
from tests.support.helpers import TINY, finish, free_port, start, write_hdf5_set
from tests.support.shapes import write_meshes
from tests.support.sweeps import begin, make_spec, trial
from tests.unit.graphter.test_cli import invoke

pytestmark = pytest.mark.slow


def upload(folder, target):
    for file in folder.iterdir():
        (target / file.name).write_bytes(file.read_bytes())


def test_a_machine_downloads_data_once_and_again_when_it_changes(bucket, hdf5_set, tmp_path):
    source = bucket / "my shapes é"
    upload(hdf5_set, source)
    with ThreadPoolExecutor(4) as threads:
        (copy,) = set(threads.map(local_copy, [source] * 4))
    stamps = [file.stat().st_mtime_ns for file in sorted(copy.glob("*.h5"))]
    remote, local = (Dataset(graphter.load_config(TINY, {"data.source": at}).data) for at in (f"{source}/", hdf5_set))
    assert remote.fingerprint == local.fingerprint and remote.classes == local.classes
    assert [file.stat().st_mtime_ns for file in sorted(copy.glob("*.h5"))] == stamps

    upload(write_hdf5_set(tmp_path / "other", points=40), source)
    assert Dataset(remote.config).source.stored_points == 40
    with pytest.raises(InputError, match="holds no files"):
        local_copy(bucket / "nothing")


def test_an_object_that_is_being_replaced_is_read_whole(bucket):
    contents, path = [b"a" * 10, b"b" * 5000], bucket / "record"
    path.write_bytes(contents[0])
    with ThreadPoolExecutor(1) as thread:
        writing, read = thread.submit(lambda: [path.write_bytes(each) for each in contents * 60]), set()
        while not writing.done():
            read.add(path.read_bytes())
    assert read == set(contents)


def test_new_trials_are_found_without_listing_them_all_again(bucket, tmp_path, monkeypatch):
    writer = begin(bucket, make_spec(tmp_path, {"model.k": [2, 3, 4]}))
    writer.write(trial(0, [0.1, 0.2]))
    writer.count_trials(2)  # the next is counted, and not yet written
    reader = Sweep.open(writer.path)
    assert len(reader.trials()) == 1
    with monkeypatch.context() as patched:
        patched.delattr(s3_module.S3Path, "iterdir")
        written = [writer.write(trial(number, [0.1], "running")) for number in (1, 2)]
        assert reader.trials()[1:] == written and reader.next_number() == 3
    for name in ("trials/0000/trial.json", "trials/0000/"):  # this server keeps an empty folder
        (writer.path / name).unlink(missing_ok=True)
    monkeypatch.setattr(sweep_module, "_LISTING_SECONDS", 0)
    assert reader.trials() == written


def test_keys_for_one_prefix_and_aws_region(s3, monkeypatch):
    monkeypatch.setattr(s3_module, "_clients", {})
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "limited")
    monkeypatch.setenv("AWS_REGION", "eu-west-3")
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    team = s3_module.S3Path("bucket/team")
    with claimed(team / "runs/tiny", ""):
        assert [each.name for each in entries(team / "runs")] == ["tiny"] and not (team / "none").exists()
    (team / "file").write_bytes(b"x")
    assert team.exists() and not team.is_file() and (local_copy(team) / "file").read_bytes() == b"x"
    assert team._client.meta.region_name == "eu-west-3"
    with pytest.raises(PermissionError):
        (team.parent / "others").write_bytes(b"x")


def test_shapes_labels_and_prepared_files_in_s3(bucket, tmp_path):
    files = write_meshes(tmp_path / "shapes", "deep/{number}/{kind}.{suffix}", each=5)
    (tmp_path / "t.csv").write_text("".join(f"{path},{kind}\n" for path, kind in files.items()))
    invoke("data", "prepare", tmp_path / "shapes", f"data.labels={tmp_path / 't.csv'}", "--out", tmp_path / "set.h5")
    for path in [*files, tmp_path / "t.csv", tmp_path / "set.h5"]:
        (bucket / path.relative_to(tmp_path).as_posix()).write_bytes(path.read_bytes())
    sources = [
        {"source": tmp_path / "set.h5"},
        {"source": str(bucket / "set.h5")},
        {"source": str(bucket / "shapes"), "labels": str(bucket / "t.csv")},
    ]
    assert len({Dataset(graphter.load_config({"data": source}).data).fingerprint for source in sources}) == 1


@pytest.mark.parametrize(
    ("storage", "changes", "message"),
    [
        ("s3://elsewhere/runs", {}, "s3://elsewhere cannot be read"),
        ("s3://bucket/runs", {"AWS_SECRET_ACCESS_KEY": f"not-{SECRET}"}, "the AWS credentials"),
        ("s3://bucket/runs", {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}"}, "AWS_ENDPOINT_URL"),
        (f"s3://me:{SECRET}@bucket/runs", {}, "with credentials"),
        (f"s3://me:half/{SECRET}@bucket/runs", {}, "with credentials"),
        (f"s3://bucket/runs?secret_key={SECRET}", {}, "with credentials"),
        (f"gs://{SECRET}", {}, "s3://BUCKET/FOLDER"),
        ("s3://bucket/empty", {}, "holds no sweep"),
    ],
)
def test_a_wrong_address_is_bad_input_and_shows_no_secret(s3, storage, changes, message):
    out, err = finish(start("sweeps", "status", "--storage", storage, "--json", env=os.environ | changes), 2)
    assert message in err and len(err.splitlines()) == 1 and SECRET not in out + err


@pytest.mark.parametrize("where", ["folder", "S3"])
def test_a_driver_on_another_machine_blocks_only_while_it_renews_its_claim(bucket, tmp_path, monkeypatch, where):
    folder = tmp_path if where == "folder" else bucket
    monkeypatch.setattr(claim, "RENEWAL_SECONDS", 0.1)
    monkeypatch.setattr(claim, "LEASE_SECONDS", 2)
    with claimed(folder, "store") as path:
        left_by_a_dead_driver = path.read_bytes()
        monkeypatch.setattr(claim, "_scope", lambda folder: "another machine")
        with pytest.raises(InputError, match=f"in use by another process .{os.getpid()} on"), claimed(folder, ""):
            pass
        assert live_claim(folder).tracking == "store"
    assert live_claim(folder) is None

    path.write_bytes(left_by_a_dead_driver)
    with claimed(folder, "") as own:
        assert entries(path.parent) == [own]


def test_a_driver_that_was_replaced_stops(tmp_path, monkeypatch):
    monkeypatch.setattr(claim, "RENEWAL_SECONDS", 0.1)
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with pytest.raises(graphter.RunError, match="taken over"), claimed(tmp_path, "") as path:
            path.unlink()
            time.sleep(60)
    finally:
        signal.signal(signal.SIGTERM, before)
