import itertools

import pytest

from graphter import InputError, load_config
from graphter.config.settings import read_overrides, split_arguments


def test_later_layers_win(tmp_path):
    file = tmp_path / "a=b.yaml"
    file.write_text("model: {k: 8, width: 0.5}\npretrain.lr: 1e-3\ndata:\n  limit: 50\n")
    config = load_config(*split_arguments([str(file), "model.k=9", "data.limit=null", "transform.kind=Rotation"]))
    assert (config.model.k, config.model.width, config.pretrain.lr) == (9, 0.5, 0.001)
    assert (config.data.limit, config.transform.kind) == (None, "rotation")


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf# my run\r\n\r\nmodel:\r\n  k: 8\r\n",
        "model: {k: 8}".encode("utf-16"),
        b'{"model": {"k": 8.0}}',
        b"---\nmodel.k: '8'\ndata:\n",
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    (tmp_path / "run.yaml").write_bytes(content)
    assert load_config(tmp_path / "run.yaml") == load_config({"model.k": 8})


def test_each_optimiser_has_its_own_defaults():
    assert (load_config().pretrain.lr, load_config().pretrain.weight_decay) == (0.003, 0.01)
    sgd = load_config({"pretrain.optimizer": "SGD"}).pretrain
    assert (sgd.lr, sgd.weight_decay) == (0.1, 1e-4)
    assert load_config({"pretrain.lr": 0.5}, {"pretrain.optimizer": "sgd"}).pretrain.lr == 0.5


def test_a_config_survives_another_load():
    config = load_config({"pretrain.optimizer": "sgd", "model.k": 3, "data.source": "007"})
    assert load_config(config) == load_config(config.model_dump()) == config
    assert config.data.source.endswith("/007")


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("transform.rat=0.5", "Did you mean transform.rate"),
        ("modle.k=3", "modle.k is not a known key. Did you mean model.k"),
        ("k=3", "Did you mean model.k"),
        ("transform.rate=0", "transform.rate=0 is not allowed: it must be greater than 0"),
        ("transform.rate=nan", "transform.rate=nan is not allowed"),
        ("transform.rate=0,5", "valid number"),
        ("transform.kind=twist", "translation, rotation"),
        ("model.k=2000", "Lower model.k or raise data.points"),
        ("model.k=2.5", "valid integer"),
        ("model.k=", "model.k=null is not allowed"),
        ("model=3", "section, not a value"),
        ("model.k=[1", "Correct the YAML"),
        ("device=gpu", "auto, cpu, cuda"),
        ("model.k", "key=value"),
    ],
)
def test_bad_settings_name_the_fix(argument, message):
    with pytest.raises(InputError, match=message):
        load_config(read_overrides([argument]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"seed: 1\nseed: 2\n", "line 2: seed is set twice"),
        (b"model: {k: 1}\nmodel.k: 2\n", "model.k is set twice"),
        (b"model:\n\tk: 3\n", "line 2"),
        (b"- a\n", "does not hold settings"),
        (b"", "does not hold settings"),
        (b"\x89HDF\r\n\x1a\n" + bytes(9), "is not text in"),
        (b"model: &a {k: *a}", "line 1"),
        (
            b"a0: &a0 [x, x]\n" + b"".join(b"a%d: &a%d [%s]\n" % (n + 1, n + 1, b"*a%d," % n * 9) for n in range(11)),
            "1 MiB",
        ),
        (b"a0: &a0 {k: 1}\n" + b"".join(b"a%d: &a%d {k: *a%d}\n" % (n + 1, n + 1, n) for n in range(99)), "32 levels"),
        (b"seed: " + b"[" * 100_000, "32 levels"),
        (b"a." * 400 + b"a: 1", "32 levels"),
        (b"model: {<<: 3}", "followed by a mapping"),
        (b"? [a]\n: 1", "a key must be a name"),
        (b"#" * 2**21, "over 1 MiB"),
    ],
    ids=itertools.count(),
)
def test_bad_files_are_named(tmp_path, content, message):
    (tmp_path / "run.yaml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_config(tmp_path / "run.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_merges_and_anchors(tmp_path, encoding):
    text = """# für später
defaults: &short {epochs: 3, lr: 0.5}
pretrain: &own {<<: *short, batch_size: 4, lr: 0.25}
probe:
  epochs: 7
  <<: [{batch_size: 9}, *own]
"""
    (tmp_path / "run.yaml").write_text(text, encoding)
    config = load_config(tmp_path / "run.yaml")
    assert (config.pretrain.epochs, config.pretrain.batch_size, config.pretrain.lr) == (3, 4, 0.25)
    assert (config.probe.epochs, config.probe.batch_size, config.probe.lr) == (7, 9, 0.25)


@pytest.mark.parametrize(
    ("key", "value", "other"),
    [
        ("probe.c", "best", "a valid number"),
        ("probe.c", 0, "greater than 0"),
        ("probe.balance", "x", "a valid boolean"),
    ],
)
def test_a_key_that_may_be_auto_names_both_choices(key, value, other):
    with pytest.raises(InputError, match=f"^{key}={value} is not allowed: it must be 'auto', or be {other}"):
        load_config({key: value})


@pytest.mark.parametrize("off", [False, "false", "0"])
def test_every_change_between_views_is_switched_off_alike(off):
    keys = ("resample", "crop", "stretch", "turn", "jitter")
    assert not any(load_config({"pretrain.views": dict.fromkeys(keys, off)}).pretrain.views.model_dump().values())
