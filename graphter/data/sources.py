"""From `data.source` to the kind of source that reads it."""

from pathlib import Path

from graphter.clouds.preprocessing import Preprocessing
from graphter.clouds.reading import READERS
from graphter.config import NAMED_SETS, SYNTHETIC, DataConfig
from graphter.data import arrays, hdf5, named, shapenet_text
from graphter.data.catalogue import Catalogue, Member, from_folders
from graphter.data.file_source import FileSource
from graphter.data.label_table import with_labels
from graphter.data.listing import shapes_in
from graphter.data.prepared import PreparedSource, is_prepared
from graphter.data.s3_copy import local_copy
from graphter.data.source import Source
from graphter.errors import InputError
from graphter.reporter import Reporter
from graphter.storage import locate


def open_source(config: DataConfig, reporter: Reporter | None = None, *, skip_bad: bool = False) -> Source:
    """Shapes in files of their own are prepared first, unless the cache has them."""
    reporter = reporter or Reporter()
    path = path_of(config.source, "data.source", reporter)
    if stored := stored_set(path):
        if config.labels:
            raise InputError(f"data.labels is for a folder of shapes, and {config.source} is not one. Leave it out.")
        return stored
    assert path is not None
    catalogue = _catalogue(path, config)
    if config.labels:
        catalogue = with_labels(catalogue, locate(config.labels, "data.labels"), config.unlabelled == config.source)
    return FileSource(path, catalogue, Preprocessing(config.points, config.resample), reporter, skip_bad)


def open_unlabelled(config: DataConfig, reporter: Reporter) -> Source:
    """All shapes in `data.unlabelled`, whatever their folders are called."""
    assert config.unlabelled is not None
    path = path_of(config.unlabelled, "data.unlabelled", reporter)
    if stored := stored_set(path):
        return stored
    assert path is not None
    entries = (
        shapes_in(path, [config.labels]) if path.is_dir() else [each.entry for each in _catalogue(path, config).members]
    )
    catalogue = Catalogue([Member(entry, None, None) for entry in entries])
    return FileSource(path, catalogue, Preprocessing(config.points, config.resample), reporter, False)


def path_of(name: str, setting: str, reporter: Reporter) -> Path | None:
    """The folder or file on this machine. None for generated shapes."""
    if name == SYNTHETIC:
        return None
    place = named.folder_of(name, reporter) if name in NAMED_SETS else locate(name, setting)
    path = place if isinstance(place, Path) else local_copy(place)
    if not path.exists():
        raise InputError(f"{setting}: {name} does not exist. Give a folder of shapes, a data file, or `synthetic`.")
    return _unwrapped(path)


def stored_set(path: Path | None) -> Source | None:
    """The source, if its clouds need no preparation."""
    if path is None:
        from graphter.data.synthetic import SyntheticSource  # it would make `data prepare` wait for torch

        return SyntheticSource()
    if is_prepared(path):
        return PreparedSource(path)
    return hdf5.Hdf5Source(path) if hdf5.holds_a_set(path) else None


def check_points(source: Source, name: str, points: int) -> None:
    if source.points is not None and points > source.points:
        again = ", or prepare them again with more" if isinstance(source, PreparedSource) else ""
        raise InputError(
            f"{points} points are asked for, but the clouds in {name} have {source.points}. "
            f"Set data.points to {source.points} or fewer, and probe.points too if you use it{again}."
        )


def match_scaling(source: Source, name: str, wanted: Preprocessing) -> None:
    """Make `source` give clouds like those that `wanted` describes, or say why it cannot."""
    check_points(source, name, wanted.points)
    if isinstance(source, hdf5.Hdf5Source) and source.scaling == "never" and wanted.scaling != "never":
        source.scaling = "always"
    if (source.scaling == "never") != (wanted.scaling == "never"):
        raise InputError(
            f"The clouds of {name} are {'not ' * (source.scaling == 'never')}scaled into the unit sphere, unlike the "
            "training data's. Give both as files or .npz, which are always scaled."
        )
    if source.details and source.resample != wanted.resample:
        raise InputError(
            f"{name} has other sampling than the training data. Prepare it with data.resample={wanted.resample}."
        )


def _unwrapped(path: Path) -> Path:
    """The standard set that an archive has put into a folder of its own, if there is one."""
    inner = path
    for _ in range(3):
        if not inner.is_dir():
            break
        if hdf5.holds_a_set(inner) or (inner / shapenet_text.CATEGORIES_FILE).is_file():
            return inner
        within = [each for each in inner.iterdir() if not each.name.startswith((".", "__"))]
        if len(within) == 1 or inner / "main_split" in within:
            inner = within[0] if len(within) == 1 else inner / "main_split"
    return path


def _catalogue(path: Path, config: DataConfig) -> Catalogue:
    if (path / shapenet_text.CATEGORIES_FILE).is_file():
        return shapenet_text.catalogue_of(path)
    if path.is_dir():
        return from_folders(path, shapes_in(path, [config.labels]), with_labels=not config.labels)
    if path.suffix.lower() == ".npz":
        return arrays.catalogue_of(path)
    cause = "is a single shape" if path.suffix.lower() in READERS else "is not a data set"
    raise InputError(f"{path} {cause}. Give a folder of shapes, or an .npz or .h5 file.")
