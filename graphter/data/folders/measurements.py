"""The labels of `task=regression`: numbers, as spreadsheets write them."""

import math
import re
from dataclasses import replace

from graphter.data.folders.catalogue import Catalogue
from graphter.errors import InputError
from graphter.io.text import doubt_about_commas

VALUE = "value"  # the one class of such data
_MEASUREMENT = re.compile(r"([-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?) ?([^\W\d_]{1,4}[23²³]?|[%°])?", re.I)
# Thousands are set apart by blanks, or by a mark that comes twice or is not that of the decimals.
_GROUPED = re.compile(r"[-+]?\d{1,3}(?:([\s'])\d{3}|([.,])\d{3}(?=\2\d{3}|(?!\2)[.,]\d))(?:(?:\1|\2)\d{3})*(?!\d)")


def with_measurements(catalogue: Catalogue, where: str) -> Catalogue:
    """Spell every label as a plain number. A shape whose label is none is a fault."""
    labels = [_ungrouped((member.label or "").replace("−", "-")) for member in catalogue.members]
    found = [
        (match[1], match[2] or "") if (match := _MEASUREMENT.fullmatch(label)) else ("nan", "") for label in labels
    ]
    numbers = [number for number, _ in found if number != "nan"]
    if not any(labels):
        return catalogue
    if 2 * len(numbers) < len(labels):
        raise InputError(
            f"task=regression needs numbers, and the labels in {where} are {', '.join(list(dict.fromkeys(labels))[:3])}"
            ", …. Name their column with data.label_column."
        )
    if len(units := sorted({unit for _, unit in found} - {""})) > 1:
        raise InputError(f"The labels in {where} are in several units ({', '.join(units[:5])}). Convert them to one.")
    if doubt := doubt_about_commas(numbers):
        raise InputError(f"{where}: {doubt}.")
    if all(any(mark in number for number in numbers) for mark in ",."):
        raise InputError(f"{where}: beside points, a comma may mark decimals or thousands. Use only a decimal point.")
    members, faults = [], list(catalogue.faults)
    for member, (number, _) in zip(catalogue.members, found, strict=True):
        if math.isfinite(value := float(number.replace(",", "."))):
            members.append(member._replace(label=repr(value)))
        else:
            faults.append(f"{member.entry.place}: its label {member.label} is not a number")
    return replace(catalogue, members=members, faults=faults, classes=[VALUE], are_measurements=True)


def _ungrouped(label: str) -> str:
    match = _GROUPED.match(label)
    return match[0].replace(match[1] or match[2], "") + label[match.end() :] if match else label
