"""ARFF at the level of text: decoding a file, and cutting a line into values.

SciPy's reader has no sparse rows or strings, and liac-arff has had no release since
2020 and reads no dates, so the format is parsed here.
"""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from sklip._base.memory import check_memory, format_bytes

MAX_UNPACKED_BYTES = 2**30
_BYTES_PER_BYTE = 4  # the bytes, their text, and what decoding and parsing add
_LINE = re.compile(r"\S[^\r\n]*")
_ENCODINGS = ["utf_16", "utf_8", "cp1252", "latin_1"]
# The repeats are possessive, or each character would leave a point to go back to.
_QUOTED = r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+\""""
# A quote opens a value only at the value's start, so O'Brien needs none. A % opens a
# comment unless it is joined to a bare value, as in 10%.
_TOKEN = re.compile(
    rf"""\s*(?:(%.*|$)|([,{{}}]|{_QUOTED}|[^\s,{{}}'"][^\s,{{}}]*)|(\S))"""
)
_NEEDS_TOKENS = re.compile(r"""['"%{}]""")
_ESCAPE = re.compile(r"\\(.)")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"} | {c: c for c in "\\'\"%"}


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield each stripped line with its number, but for blank lines and comments."""
    text = _decode(_read_bytes(path)).rstrip("\x1a")  # DOS ends a file with Ctrl-Z.
    number, end = 1, 0
    for line in _LINE.finditer(text):  # A list of lines could be many times the text.
        gap, end = (end, line.start()), line.end()
        breaks = text.count("\n", *gap) + text.count("\r", *gap)
        number += breaks - text.count("\r\n", *gap)
        if not line[0].startswith("%"):
            yield number, line[0].rstrip()


def _read_bytes(path: Path) -> bytes:
    _check_size(path, path.stat().st_size)
    data = path.read_bytes()
    if not data.startswith(b"\x1f\x8b"):
        return data
    try:
        with gzip.open(io.BytesIO(data)) as file:
            # A small file can unpack to a thousand times its size, so measure it first.
            while file.read(2**22):
                if file.tell() > MAX_UNPACKED_BYTES:
                    raise ValueError(
                        f"{path} unpacks to more than the limit of "
                        f"{format_bytes(MAX_UNPACKED_BYTES)}. Unpack it, and load that."
                    )
                _check_size(path, file.tell())
        return gzip.decompress(data)
    except (EOFError, OSError, zlib.error) as error:
        raise ValueError(f"{path} is a damaged gzip file: {error}") from error


def _check_size(path: Path, n_bytes: int) -> None:
    what = f"Reading {format_bytes(n_bytes)} of text from {path}"
    check_memory(_BYTES_PER_BYTE * n_bytes, what, "Split the file.")


def _decode(data: bytes) -> str:
    from charset_normalizer import from_bytes

    # A data file has too little prose to guess from: a lone "ñ" comes out as "Ã±". With
    # an empty sample, the first encoding that fits is taken, and Latin-1 always fits.
    matches = from_bytes(
        data, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    )
    return str(matches.best())


def tokenize(line: str) -> list[str]:
    """Return a line's commas, braces and words. Quoted words keep their quotes."""
    tokens = []
    for end, token, stray in map(re.Match.groups, _TOKEN.finditer(line)):
        if stray:
            raise ValueError(f"a quote ({stray}) is never closed")
        if end or not token:
            break
        tokens.append(token)
    return tokens


def unquote(token: str) -> str:
    """Return the text that a word stands for."""
    if token[0] not in "'\"":
        return token
    return _ESCAPE.sub(lambda match: _ESCAPES.get(match[1], match[0]), token[1:-1])


def relation_name(text: str) -> str:
    """Return what follows @relation, without its quotes or a comment."""
    quoted = re.match(_QUOTED, text := text.strip())
    return unquote(quoted[0]) if quoted else text.partition("%")[0].strip("'\" \t")


def split_on_commas(tokens: list[str]) -> Iterator[list[str]]:
    """Yield the words between commas. A comma at the end is ignored, as in Weka."""
    words: list[str] = []
    for token in tokens:
        if token in ("{", "}"):
            raise ValueError(f"unexpected {token!r}; row weights are not supported")
        if token == ",":
            yield words
            words = []
        else:
            words.append(token)
    if words:
        yield words


def join_words(words: list[str]) -> str:
    """Return the one value that `words` spell; it may have spaces without quotes."""
    if len(words) > 1 and any(word[0] in "'\"" for word in words):
        raise ValueError(f"a comma is missing in {' '.join(words)}")
    return " ".join(words)


def split_values(tokens: list[str]) -> list[str]:
    """Return values that commas separate or, if there is no comma, white space."""
    groups = split_on_commas(tokens)
    first = list(islice(groups, 2))
    return first[0] if len(first) == 1 else list(map(join_words, chain(first, groups)))


def split_dense_row(line: str) -> list[str]:
    """Return the values of a dense row."""
    if "," not in line or line.endswith(",") or _NEEDS_TOKENS.search(line):
        return split_values(tokenize(line))
    return [" ".join(value.split()) for value in line.split(",")]


def inside_braces(tokens: list[str]) -> list[str]:
    """Return what stands between the opening brace and the closing one."""
    if tokens[-1] != "}":
        raise ValueError("the line does not end with the '}' that closes its '{'")
    return tokens[1:-1]
