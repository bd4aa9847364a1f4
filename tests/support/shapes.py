"""Small meshes and clouds, in the formats and folders that users have."""

import numpy as np
import trimesh

CLASSES = ("ball", "cone", "plate")


def mesh(kind, random):
    """No two are copies of each other."""
    made = {
        "ball": lambda: trimesh.creation.icosphere(1),
        "cone": lambda: trimesh.creation.cone(0.5, 2.5, sections=8),
        "plate": lambda: trimesh.creation.box((2, 2, 0.15)),
    }[kind]()
    vertices = made.vertices * random.uniform(0.85, 1.15, 3) * random.uniform(0.5, 20) + random.normal(0, 30, 3)
    return trimesh.Trimesh(vertices, made.faces, process=False)


def write_meshes(
    folder, name="{kind}/{kind}_{number}.{suffix}", each=10, seed=0, suffixes=("off", "ply", "obj", "stl")
):
    """Returns each file's path and class. A fifth of each class has the split `test`."""
    random, written = np.random.default_rng(seed), {}
    for kind in CLASSES:
        for number in range(each):
            split, suffix = "test" if number % 5 == 4 else "train", suffixes[number % len(suffixes)]
            path = folder / name.format(kind=kind, number=number, suffix=suffix, split=split)
            path.parent.mkdir(parents=True, exist_ok=True)
            mesh(kind, random).export(path)
            written[path] = kind
    return written


def write_shapenet_text(folder, each=6):
    """Two categories, whose parts are their lower and upper halves."""
    random, lists = np.random.default_rng(0), {"train": [], "val": [], "test": []}
    (folder / "train_test_split").mkdir(parents=True)
    (folder / "synsetoffset2category.txt").write_text("Mug\t03797390\nTable\t04379243\n")
    for synset, first_part, size in (("03797390", 36, (1, 3, 1)), ("04379243", 47, (2, 2, 1))):
        (folder / synset).mkdir()
        for number in range(each):
            points = random.uniform(-1, 1, (20 + 60 * number, 3)) * size
            np.savetxt(
                folder / synset / f"s{number}.txt", np.c_[points + 5, points, first_part + (points[:, 1] > 0)], "%.6f"
            )
            lists[{0: "val", 1: "test"}.get(number, "train")].append(f'"shape_data/{synset}/s{number}"')
    for split, entries in lists.items():
        (folder / f"train_test_split/shuffled_{split}_file_list.json").write_text(f"[{', '.join(entries)}]")
    return folder
