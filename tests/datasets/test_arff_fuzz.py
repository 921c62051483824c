"""A damaged file is either read, or refused with its line."""

import random
import re

import pytest

from sklip.datasets import load_arff

SAMPLE = """\
% Every kind of attribute, and both kinds of row.
@relation 'songs: -C -2'
@attribute 'beats per minute' real [0,300]
@attribute title string
@attribute heard date "dd/MM/yy HH:mm Z"
@attribute made date
@attribute mood {calm, 'very sad', café}
@attribute a {0,1}
@attribute b {no,yes}
@data
120,'it\\'s 5%',"01/02/68 13:05 +0100",2024-02-01T13:05:00,calm,1,no
?,O'Brien,"29/02/00 00:00 -0500",0001-01-01,'very sad',?,yes % a note
{0 -3e1, 1 x, 4 café, 6 yes}
"""
PIECES = [
    *"{}'\"%,?\\@:- \t\r\n\0\x1a\x85\u2028\ufeffİ²0919yMdHSZ_",
    *("@data", "@attribute", "@relation", "date", "string", "numeric", "relational"),
    *("nan", "inf", "1e999", "-C 99", "yyyy", "''", "9999", "+23:59", "9" * 5000),
]


def mutate(rng):
    parts = re.split(r"(\W)", SAMPLE) if rng.random() < 0.8 else SAMPLE.splitlines(True)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at = rng.randrange(len(parts) + 1)
        new = rng.choice([[], [rng.choice(PIECES)], rng.sample(parts, min(1, at))])
        parts[at : at + rng.choice([0, 1, 1, 3])] = new
    data = "".join(parts).encode(
        rng.choice(["utf-8"] * 8 + ["utf-16", "cp1252"]), "replace"
    )
    at = rng.randrange(len(data) + 1)
    return rng.choice(
        [data] * 8 + [data[:at], data[:at] + rng.randbytes(2) + data[at:]]
    )


def outcome(path):
    try:
        X, y = load_arff(path)
    except ValueError as error:
        return (
            "refused"
            if re.search(r"arff, line \d+: .{5,500}$", str(error), re.S)
            else error
        )
    return "read" if X.shape[0] == len(y) > 0 else "uneven"


@pytest.mark.parametrize("seed", range(2))
def test_a_mutated_file_is_read_or_refused_with_its_line(tmp_path, seed):
    rng, path, outcomes = random.Random(seed), tmp_path / "data.arff", set()
    for _ in range(250):
        path.write_bytes(data := mutate(rng))
        outcomes.add(outcome(path))
        assert outcomes <= {"read", "refused"}, data
    assert outcomes == {"read", "refused"}
