"""From `data.source` to the kind of source that reads it."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from graphter.clouds.contents import Wanted
from graphter.clouds.geometry import Geometry, cloud_of
from graphter.clouds.preprocessing import UNMOVED, Preprocessing, out_of_frame
from graphter.clouds.reading import READERS
from graphter.config.features import Features
from graphter.config.sections import NAMED_SETS, SYNTHETIC, DataConfig
from graphter.data.folders.catalogue import Catalogue, Member, check_are_classes, from_folders
from graphter.data.folders.label_table import with_labels
from graphter.data.folders.listing import Entry, shapes_in, stamp_of
from graphter.data.folders.measurements import with_measurements
from graphter.data.folders.split_lists import with_split_lists
from graphter.data.source import Source
from graphter.data.sources import archives, arrays, hdf5, named, shapenet_text
from graphter.data.sources.prepared import PreparedSource, is_prepared
from graphter.data.sources.s3_copy import local_copy
from graphter.data.sources.treated import FileSource
from graphter.errors import InputError
from graphter.io.storage import locate
from graphter.runtime.reporter import Reporter


def open_source(
    config: DataConfig, reporter: Reporter | None = None, wanted: Preprocessing | None = None, *, skip_bad: bool = False
) -> Source:
    """Open the source that `config` names. Shapes that need the treatment get it first, unless the cache has them.

    `wanted` is the treatment of a finished model, for which the shapes are meant. Otherwise they are for training.
    """
    reporter, preprocessing = reporter or Reporter(), wanted or _preprocessing(config)
    if not config.labels and (config.file_column or config.label_column or config.split_column):
        raise InputError("data.file_column, .label_column and .split_column name columns of data.labels. Set that too.")
    path = path_of(config.source, "data.source", reporter)
    if (stored := stored_set(path, preprocessing.treatment, preprocessing.features)) is None:
        assert path is not None
        reads_parts = config.task == "segmentation" and config.part_field is not False
        fields = Wanted(preprocessing.features, reads_parts, config.part_field or None)
        catalogue, is_shared = _labelled(path, config, fields), config.unlabelled == config.source
        return FileSource(path, catalogue, preprocessing, reporter, skip_bad, fields, is_shared)
    if stored.classes and bool(stored.values) != (config.task == "regression"):
        raise InputError(
            f"{config.source} was prepared for task=regression. Use that task."
            if stored.values
            else f"task=regression needs numbers, and {config.source} has classes. Give a folder with data.labels, "
            "an .npz file, or a file that was prepared for this task."
        )
    if config.labels:
        raise InputError(f"data.labels is for a folder of shapes, and {config.source} is not one. Leave it out.")
    if (isinstance(stored, PreparedSource) and not wanted) or not needs_treatment(stored, preprocessing):
        if wanted:
            match_scaling(stored, config.source, wanted)
        return _sampling(stored, preprocessing)
    treated = FileSource(path, catalogue_of_set(stored, path, preprocessing), preprocessing, reporter, skip_bad)
    treated.test_is_drawn, treated.stored_points = stored.test_is_drawn, stored.points
    return treated


def open_unlabelled(config: DataConfig, reporter: Reporter) -> Source:
    """All shapes in `data.unlabelled`, whatever their folders are called."""
    assert config.unlabelled is not None
    path, preprocessing = path_of(config.unlabelled, "data.unlabelled", reporter), _preprocessing(config)
    if stored := stored_set(path, config.treatment, config.features):
        if isinstance(stored, PreparedSource) or not needs_treatment(stored, preprocessing):
            return _sampling(stored, preprocessing)
        catalogue = catalogue_of_set(stored, path, preprocessing)
    elif path and path.is_dir():
        entries, others = shapes_in(path, Wanted(config.features), [config.labels], config.treatment)
        catalogue = Catalogue([Member(entry, None, None) for entry in entries], passed_over=list(others))
    else:
        assert path is not None
        catalogue = _in_file(path, True)
    catalogue = replace(catalogue, members=[Member(member.entry, None, None) for member in catalogue.members])
    return FileSource(path, catalogue, preprocessing, reporter, False)


def path_of(name: str, setting: str, reporter: Reporter) -> Path | None:
    """Return the folder or file on this machine. None for generated shapes."""
    if name == SYNTHETIC:
        return None
    place = named.folder_of(name, reporter) if name in NAMED_SETS else locate(name, setting)
    path = place if isinstance(place, Path) else local_copy(place)
    if not path.exists():
        raise InputError(f"{setting}: {name} does not exist. Give a folder of shapes, a data file, or `synthetic`.")
    return _unwrapped(archives.unpacked(path) if archives.is_archive(path) else path)


def stored_set(path: Path | None, treatment: int, features: Features = ()) -> Source | None:
    """Return the source, if it stores clouds of one size rather than shapes in files."""
    source: Source
    if path is None:
        from graphter.data.sources.synthetic import SyntheticSource  # it would make `data prepare` wait for torch

        source = SyntheticSource(treatment)
    elif is_prepared(path):
        source = PreparedSource(path)
    elif hdf5.holds_a_set(path):
        source = hdf5.Hdf5Source(path, treatment)
    else:
        return None
    source.choose(features)
    return source


def needs_treatment(stored: Source, wanted: Preprocessing) -> bool:
    """Tell whether a stored set's clouds must be treated like any shapes. Treatment 1 takes every such set as it is."""
    is_treated = isinstance(stored, PreparedSource) and stored.treatment >= wanted.treatment
    return wanted.turns or not (wanted.treatment == 1 or is_treated or stored.standard)


def catalogue_of_set(stored: Source, path: Path | None, wanted: Preprocessing) -> Catalogue:
    """Return a stored set's clouds, as shapes that are still to be treated."""

    def entries(split: str) -> list[Entry]:
        if isinstance(stored, hdf5.Hdf5Source):
            return stored.entries(split)
        read, stamp = (
            partial(stored_shape, stored, split, stored.points or wanted.unaligned.points),
            stamp_of(path) if path else "",
        )
        return [
            Entry(name, f"{path or SYNTHETIC}, {split} shape {row}", stamp, 0, partial(read, row))
            for row, name in enumerate(stored.names(split))
        ]

    def labels(split: str) -> list[str | None]:
        if stored.values:
            return list(map(repr, stored.values[split].tolist()))
        return [stored.classes[label] if stored.classes else None for label in stored.labels[split]]

    members = [
        Member(entry, label, split)
        for split in stored.labels
        for entry, label in zip(entries(split), labels(split), strict=True)
    ]
    return Catalogue(members, classes=stored.classes, are_measurements=bool(stored.values), up=stored.up)


def stored_shape(stored: Source, split: str, points: int, row: int, _wanted: Wanted) -> Geometry:
    """Return one cloud of a stored set with all that the set gives, in the coordinates that it came in."""
    clouds, parts = stored.read(split, np.array([row]), points)
    frame = stored.details[split]["frame"][row] if stored.details else UNMOVED
    attributes = clouds[0, :, 3:] if stored.features else None
    return cloud_of(out_of_frame(clouds[0, :, :3], frame), None if parts is None else parts[0], attributes)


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


def _sampling(stored: Source, wanted: Preprocessing) -> Source:
    """Let a standard set choose among its stored points as `wanted` says. Treatment 1 always takes the first."""
    if isinstance(stored, hdf5.Hdf5Source) and wanted.treatment > 1:
        stored.resample = wanted.resample
    return stored


def _unwrapped(path: Path) -> Path:
    """Return the standard set that an archive has put into a folder of its own, if there is one."""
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


def _preprocessing(config: DataConfig) -> Preprocessing:
    return Preprocessing(
        config.points, config.resample, treatment=config.treatment, features=config.features, align=config.align
    )


def _labelled(path: Path, config: DataConfig, wanted: Wanted) -> Catalogue:
    """List the shapes of a folder or file, with the classes and splits that its folders, lists and table state."""
    others: dict[str, Path] = {}
    if (path / shapenet_text.CATEGORIES_FILE).is_file():
        catalogue = shapenet_text.catalogue_of(path)
    elif path.is_dir():
        entries, others = shapes_in(path, wanted, [config.labels], config.treatment)
        has_classes = not config.labels and config.task != "regression"
        catalogue = replace(from_folders(path, entries, has_classes, config.treatment), passed_over=list(others))
    else:
        catalogue = _in_file(path, config.task == "regression")
    by_folders = {member.entry.name: member.split for member in catalogue.members}
    if config.labels:
        catalogue = with_labels(catalogue, config)
    if config.treatment > 1:
        if all(member.split == by_folders[member.entry.name] for member in catalogue.members) and others:
            catalogue = with_split_lists(catalogue, others)
        if not catalogue.classes and config.task != "regression":
            labels = [member.label for member in catalogue.members if member.label]
            check_are_classes(labels, config.labels or config.source)
    return with_measurements(catalogue, config.labels or config.source) if config.task == "regression" else catalogue


def _in_file(path: Path, any_labels: bool) -> Catalogue:
    if path.suffix.lower() == ".npz":
        return arrays.catalogue_of(path, any_labels)
    cause = "is a single shape" if path.suffix.lower() in READERS else "is not a data set"
    raise InputError(f"{path} {cause}. Give a folder of shapes, or a .zip, .npz or .h5 file.")
