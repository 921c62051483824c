"""Which of a file's attributes are its targets, by each tool's convention."""

import os
import re
from collections.abc import Sequence
from numbers import Integral
from xml.etree import ElementTree

from sklip._common.params import invalid_parameter
from sklip.datasets._arff_parser import ArffFile

LabelSource = int | str | os.PathLike[str] | Sequence[str] | None

_MEKA_COUNT = re.compile(r"[\s:]-C\s+(-?\d+)")


def target_columns(file: ArffFile, labels: LabelSource, location: str) -> list[int]:
    """Return the targets' positions, in the order of the file."""
    names = [attribute.name for attribute in file.attributes]
    match = _MEKA_COUNT.search(file.relation)
    meka_count = int(match[1]) if match else 0
    if labels is None:
        labels = abs(meka_count) or 1
    if isinstance(labels, Integral) and not isinstance(labels, bool):
        count = int(labels)
        if not 0 < abs(count) < len(names):
            raise ValueError(
                f"{count} targets were asked for, but the file has {len(names)} "
                "attributes, and both targets and features need at least one."
            )
        first = location == "start" or (
            location == "auto" and min(meka_count, count) > 0
        )
        columns = list(range(len(names)))
        return columns[: abs(count)] if first else columns[-abs(count) :]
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
