"""ARFF at the level of text: decoding a file, and cutting a line into values.

SciPy's reader has no sparse rows or strings, and liac-arff has had no release since
2020 and reads no dates, so the format is parsed here.
"""

import gzip
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

_ENCODINGS = ["utf_16", "utf_8", "cp1252", "latin_1"]
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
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
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    for number, raw in enumerate(lines, start=1):
        line = raw.strip()
        if line and not line.startswith("%"):
            yield number, line


def _read_bytes(path: Path) -> bytes:
    data = path.read_bytes()
    try:
        return gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except (EOFError, OSError, zlib.error) as error:
        raise ValueError(f"{path} is a damaged gzip file: {error}") from error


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
    for end, token, stray in _TOKEN.findall(line):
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


def split_on_commas(tokens: list[str]) -> list[list[str]]:
    """Return the words between commas. A comma at the end is ignored, as in Weka."""
    groups: list[list[str]] = [[]]
    for token in tokens:
        if token in ("{", "}"):
            raise ValueError(f"unexpected {token!r}; row weights are not supported")
        if token == ",":
            groups.append([])
        else:
            groups[-1].append(token)
    return groups if groups[-1] else groups[:-1]


def join_words(words: list[str]) -> str:
    """Return the one value that `words` spell; it may have spaces without quotes."""
    if len(words) > 1 and any(word[0] in "'\"" for word in words):
        raise ValueError(f"a comma is missing in {' '.join(words)}")
    return " ".join(words)


def split_values(tokens: list[str]) -> list[str]:
    """Return values that commas separate or, if there is no comma, white space."""
    groups = split_on_commas(tokens)
    return groups[0] if len(groups) == 1 else [join_words(words) for words in groups]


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
