"""ARFF at the level of structure: attributes, then rows coded as numbers."""

import math
from array import array
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from scipy import sparse

from sklip.datasets import _arff_syntax as syntax
from sklip.datasets._arff_dates import DateFormat

_LONGEST_MESSAGE = 400


@dataclass
class Attribute:
    """A column. Unless it is numeric, a cell holds a position in `values`."""

    name: str
    kind: str  # "numeric", "nominal", "string" or "date"
    values: list[Any] = field(default_factory=list)
    parse: Callable[[str], Any] = str

    def __post_init__(self) -> None:
        self._codes = {value: code for code, value in enumerate(self.values)}

    def encode(self, token: str) -> float:
        """Return the number that stands for a cell; NaN if it is missing."""
        if token == "?":
            return math.nan
        if not token:
            raise ValueError(f"{self.name!r} is empty; write ? for a missing value")
        text = syntax.unquote(token)
        try:
            if self.kind == "numeric":
                return float(text.replace("_", " "))  # Python would read 1_0 as 10.
            if self.kind == "nominal":
                return self._codes[text]
            self.values.append(self.parse(text))
        except KeyError:
            raise ValueError(
                f"{text!r} is not among the values declared for {self.name!r}: "
                f"{self.values[:10]}{' ...' * (len(self.values) > 10)}"
            ) from None
        except ValueError:
            raise ValueError(
                f"{text!r} is not a valid {self.kind} value for {self.name!r}"
            ) from None
        return len(self.values) - 1


class ArffFile:
    """A parsed file. A cell left out of a sparse row is 0, as in the file."""

    def __init__(self, path: Path) -> None:
        """Read `path`; an error gives the line and the cause."""
        self.path, self.relation = path, ""
        #: The number of the line of each keyword's last use.
        self.lines = {"@relation": 1}
        self.attributes: list[Attribute] = []
        self.is_sparse = True
        self._names: set[str] = set()
        self._in_data = False
        # The three arrays of a CSR matrix, without a Python object for each cell.
        self._values, self._columns, row_ends = array("d"), array("i"), array("q", [0])
        number = 1
        for number, line in syntax.read_lines(path):
            try:
                if not self._in_data:
                    self._read_declaration(line, number)
                    continue
                if line.startswith("{"):
                    self._read_sparse_row(line)
                else:
                    self._read_dense_row(line)
                row_ends.append(len(self._values))
            except ValueError as error:
                raise self.error(number, str(error)) from None
        if not self._in_data:
            raise self.error(number, "the file ends here, with no @data line")
        if len(row_ends) == 1:
            raise self.error(number, "there are no rows after @data")
        shape = (len(row_ends) - 1, len(self.attributes))
        self.cells = sparse.csr_array((self._values, self._columns, row_ends), shape)

    def error(self, line: int, cause: str) -> ValueError:
        """Return the error for a line. A long `cause` loses its middle."""
        if len(cause) > _LONGEST_MESSAGE:
            half = _LONGEST_MESSAGE // 2
            cause = f"{cause[:half]} ... {cause[-half:]}"
        return ValueError(f"{self.path}, line {line}: {cause}.")

    def _read_declaration(self, line: str, number: int) -> None:
        keyword = line.split(maxsplit=1)[0].partition("%")[0].lower()
        self.lines[keyword] = number
        rest = line[len(keyword) :]
        if keyword == "@relation":
            self.relation = syntax.relation_name(rest)
        elif keyword == "@attribute":
            attribute = _parse_attribute(syntax.tokenize(rest))
            if attribute.name in self._names:
                raise ValueError(f"the attribute {attribute.name!r} is declared twice")
            self._names.add(attribute.name)
            self.attributes.append(attribute)
        elif keyword == "@data":
            if not self.attributes or syntax.tokenize(rest):
                raise ValueError("@data must stand alone, after the attributes")
            self._in_data = True
        else:
            raise ValueError(
                f"expected @relation, @attribute or @data, but found {line[:40]!r}"
            )

    def _read_dense_row(self, line: str) -> None:
        tokens, width = syntax.split_dense_row(line), len(self.attributes)
        if len(tokens) != width:
            raise ValueError(
                f"the row has {len(tokens)} values, but {width} attributes are declared"
            )
        self._values.extend(map(Attribute.encode, self.attributes, tokens))
        self._columns.extend(range(width))
        self.is_sparse = False

    def _read_sparse_row(self, line: str) -> None:
        row: dict[int, float] = {}
        tokens = syntax.inside_braces(syntax.tokenize(line))
        for words in syntax.split_on_commas(tokens):
            if len(words) < 2 or not words[0].isdecimal():
                raise ValueError(f"expected 'index value', not {' '.join(words)!r}")
            column, width = int(words[0]), len(self.attributes)
            if column >= width:
                raise ValueError(f"the index {column} is past the last, {width - 1}")
            if column in row:
                raise ValueError(f"the index {column} is given twice")
            row[column] = self.attributes[column].encode(syntax.join_words(words[1:]))
        self._columns.extend(row)
        self._values.extend(row.values())


def _parse_attribute(tokens: list[str]) -> Attribute:
    if len(tokens) < 2:
        raise ValueError("an attribute needs a name and a type")
    name, kind = syntax.unquote(tokens[0]), tokens[1].lower()
    if kind == "{":
        words = syntax.split_values(syntax.inside_braces(tokens[1:]))
        values = [syntax.unquote(word) for word in words if word]
        if not values or len(set(values)) < len(words):
            raise ValueError(f"the values of {name!r} must be distinct and not empty")
        return Attribute(name, "nominal", values)
    # Old Weka files follow a numeric type with its range, which nothing reads.
    if kind.partition("[")[0] in ("numeric", "real", "integer"):
        return Attribute(name, "numeric")
    # Position 0 is what a sparse row leaves out, so it stands for a missing value.
    if kind == "string":
        return Attribute(name, kind, [None])
    if kind == "date":
        pattern = " ".join(map(syntax.unquote, tokens[2:]))
        return Attribute(name, kind, [None], DateFormat(pattern).read)
    raise ValueError(
        f"{name!r} has the type {tokens[1]!r}. The types that can be read are numeric, "
        "real, integer, string, date and {a list}; a name with spaces needs quotes"
    )
