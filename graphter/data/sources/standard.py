"""The standard sets, known by their classes and the sizes of their splits. Results on them must compare with
published ones, so they keep their official test split."""

from collections.abc import Mapping, Sequence, Sized

from graphter.data.shapenet import CATEGORY_PARTS

SCANNED_CLASSES = "bag bin box cabinet chair desk display door shelf table bed pillow sink sofa toilet"
_MODELNET10 = "bathtub bed chair desk dresser monitor night_stand sofa table toilet"
_MODELNET40 = (
    f"{_MODELNET10} airplane bench bookshelf bottle bowl car cone cup curtain door flower_pot glass_box guitar "
    "keyboard lamp laptop mantel person piano plant radio range_hood sink stairs stool tent tv_stand vase wardrobe xbox"
)
# Each one's classes, and the sizes of train, val and test in each of its releases.
_SETS = {
    "ModelNet40": (_MODELNET40, [(9843, 0, 2468), (9840, 0, 2468)]),
    "ModelNet10": (_MODELNET10, [(3991, 0, 908)]),
    "ShapeNet-Part": (" ".join(CATEGORY_PARTS), [(12137, 1870, 2874)]),
    "ScanObjectNN": (SCANNED_CLASSES, [(2309, 0, 581), (11416, 0, 2882)]),
}


def standard_set(classes: Sequence[str], splits: Mapping[str, Sized]) -> str | None:
    """Return the name of the standard set that has these classes and splits, if one has."""
    sizes, names = tuple(len(splits.get(split, ())) for split in ("train", "val", "test")), set(map(str.lower, classes))
    return next(
        (name for name, (own, known) in _SETS.items() if sizes in known and names == set(own.lower().split())), None
    )
