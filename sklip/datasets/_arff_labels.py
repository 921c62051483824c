"""Which of a file's attributes are its targets, by each tool's convention."""

import os
import re
from collections.abc import Sequence
from numbers import Integral
from xml.etree import ElementTree

from sklip._base.params import invalid_parameter
from sklip._base.warning import warn_user
from sklip.datasets._arff_parser import ArffFile

LabelSource = int | str | os.PathLike[str] | Sequence[str] | None

# Weka appends to a relation's name each filter that it has applied.
_FILTER = re.compile(r"-[wm]eka\.filters\.")
_MEKA_COUNT = re.compile(r"(?<!\S)-C\s+(-?\d{1,9})(?!\S)")
_MOVES_THE_FIRST = re.compile(r"\.attribute\.(Reorder|Remove-R(1|first)(?!\d))")


def target_columns(file: ArffFile, labels: LabelSource, location: str) -> list[int]:
    """Return the targets' positions, in the order of the file."""
    names = [attribute.name for attribute in file.attributes]
    if labels is None or (isinstance(labels, Integral) and type(labels) is not bool):
        return _counted_columns(file, None if labels is None else int(labels), location)
    if isinstance(labels, str) and labels in names:
        labels = [labels]
    if isinstance(labels, str | os.PathLike):
        labels = _read_mulan_names(labels)
    if not isinstance(labels, list | tuple) or not labels:
        expected = "None, a count, attribute names or the path of a Mulan XML file"
        raise invalid_parameter("labels", expected, labels)
    wanted = set(labels)
    if unknown := wanted.difference(names):
        raise ValueError(
            f"The file has no attributes named {sorted(unknown, key=str)}."
        )
    if len(wanted) == len(names):
        raise ValueError("Every attribute was named as a label, leaving no feature.")
    return [column for column, name in enumerate(names) if name in wanted]


def _counted_columns(file: ArffFile, count: int | None, location: str) -> list[int]:
    # MEKA reads its options from after the first colon.
    name, *filters = _FILTER.split(file.relation, maxsplit=1)
    option = _MEKA_COUNT.search(name.partition(":")[2])
    stated, width = int(option[1]) if option else 0, len(file.attributes)
    size = abs(stated) or 1 if count is None else abs(count)
    if not 0 < size < width:
        raise file.error(
            file.lines["@relation" if count is None and stated else "@attribute"],
            f"{size} targets were asked for, but the file has {width} attributes, and "
            "both targets and features need at least one",
        )
    columns = list(range(width))
    start, end = columns[:size], columns[-size:]
    if location != "auto":
        return start if location == "start" else end
    if not stated or (count is not None and count < 0):
        return end
    said, other = (start, end) if stated > 0 else (end, start)
    if not any(".attribute." in text for text in filters):
        return said
    # A filter of attributes may have moved the labels, and left the option as it was.
    fits_said, fits_other = (
        all(file.attributes[j].kind == "nominal" for j in side)
        for side in (said, other)
    )
    if fits_said and not fits_other:
        return said
    has_moved = not fits_said or (stated > 0 and _MOVES_THE_FIRST.search(filters[0]))
    chosen = other if fits_other and has_moved else said
    warn_user(
        f"{file.path}: the relation's name says -C {stated}, but Weka's filters "
        "changed the attributes after that, so the labels may have moved. Taking the "
        f"{'first' if chosen is start else 'last'} {size}, from "
        f"{file.attributes[chosen[0]].name!r} on. Pass label_location='start' or "
        "'end', or the labels' names, to settle it."
    )
    return chosen


def _read_mulan_names(path: str | os.PathLike[str]) -> list[str]:
    try:
        root = ElementTree.parse(path).getroot()
    except FileNotFoundError:
        raise FileNotFoundError(
            f"labels={os.fspath(path)!r} is neither an attribute nor an XML file."
        ) from None
    except ElementTree.ParseError as error:
        raise ValueError(f"{os.fspath(path)} is not valid XML: {error}.") from None
    names = [
        element.get("name", "")
        for element in root.iter()
        if element.tag.rpartition("}")[2] == "label"
    ]
    if not names:
        raise ValueError(f'{os.fspath(path)} has no <label name="..."> elements.')
    return names
