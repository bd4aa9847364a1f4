"""Labels in a PCD file. An organised cloud keeps its rows and columns, and a compressed one becomes binary."""

from pathlib import Path

import numpy as np

from graphter.clouds.formats import pcd
from graphter.clouds.labeller import Labeller, with_fields


def labelled(path: Path, labeller: Labeller) -> bytes:
    file = pcd.parsed(path)
    parts, header = labeller(file.points), {key: list(values) for key, values in file.header.items()}
    name = labeller.name_among(each for each in header["FIELDS"] if len(file.places(each)) == 1)
    is_new = name not in header["FIELDS"]
    at = len(header["FIELDS"]) if is_new else header["FIELDS"].index(name)
    place = sum(map(int, header["COUNT"][:at]))
    # PCL's labels are unsigned, so a point without coordinates has the largest number.
    for key, value in {"FIELDS": name, "SIZE": "4", "TYPE": "U", "COUNT": "1"}.items():
        header[key][at : at + 1] = [value]
    unsigned = parts.astype(np.uint32)
    if file.is_text:
        rows = zip(file.rows, unsigned.tolist(), strict=True)
        body = b"".join(b" ".join([*cells[:place], b"%d" % part, *cells[place + 1 :]]) + b"\n" for cells, part in rows)
    else:
        header["DATA"] = ["binary"]
        body = with_fields(file.rows, {name if is_new else file.rows.dtype.names[place]: unsigned}).tobytes()
    return "".join(" ".join([key, *values]) + "\n" for key, values in header.items()).encode() + body
