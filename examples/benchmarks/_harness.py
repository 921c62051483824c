"""What every benchmark script shares: options, fold comparisons, timing and tables.

A script is a list of sections. A section takes `Options` and returns one `Table` or
several; `main` prints them and rewrites `doc/benchmarks/tables/<family>_<section>.rst`.
"""

import argparse
import contextlib
import datetime
import os
import platform
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import _data
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sklip.evaluation import compare

TABLES = Path(__file__).resolve().parents[2] / "doc" / "benchmarks" / "tables"


@dataclass(frozen=True)
class Options:
    """The command line. `extra` holds a script's own arguments."""

    data: Path | None
    full: bool
    n_jobs: int
    sets: Sequence[str]
    extra: argparse.Namespace

    def names(self, *groups: str) -> list[str]:
        """Return the data sets in these groups, or those of them that --sets names."""
        return self.select([name for g in groups for name in _data.GROUPS[g]])

    def select(self, names: Sequence[str]) -> list[str]:
        """Return `names`, or those of them that --sets names."""
        names = [name for name in names if not self.sets or name in self.sets]
        absent = [n for n in names if self.data is None and not _data.is_on_openml(n)]
        if absent and absent == names:
            raise _data.Unavailable(f"Pass --data for {', '.join(absent)}.")
        if absent:
            print(f"Without --data, these are left out: {', '.join(absent)}")
        return [name for name in names if name not in absent]

    def load(self, name: str) -> tuple[pd.DataFrame, np.ndarray]:
        """Return a set's features as a frame, and its target."""
        return _data.load(name, self.data)

    def compare(
        self, estimators: Mapping[str, Any], X: Any, y: Any, **kwargs: Any
    ) -> pd.DataFrame:
        """Run `sklip.evaluation.compare` on seeded folds; index it by estimator.

        With several metrics the index is (estimator, metric).
        """
        defaults = {"cv": 5, "random_state": 0, "n_jobs": self.n_jobs}
        if isinstance(kwargs.get("cv", 5), int):
            defaults["n_repeats"] = 1
        table = pd.DataFrame(compare(estimators, X, y, **defaults | kwargs))
        several = table["metric"].nunique() > 1
        return table.set_index(["estimator", "metric"] if several else "estimator")


@dataclass(frozen=True)
class Table:
    """Rows of cells under a header, and the method behind them in a sentence or two."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    method: str

    def __str__(self) -> str:
        lines = [[str(cell) for cell in row] for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        text = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
        return "\n".join([*text, textwrap.fill(self.method, 88), ""])

    def to_rst(self) -> str:
        """Return the table as reStructuredText, with its method as the caption."""
        caption = textwrap.fill(
            self.method,
            88,
            initial_indent=".. csv-table:: ",
            subsequent_indent="   ",
            break_on_hyphens=False,
        )
        text = [caption, "   :class: benchmark", "   :header-rows: 1", ""]
        for row in (self.header, *self.rows):
            cells = (str(cell).replace('"', '""') for cell in row)
            text.append("   " + ", ".join(f'"{cell}"' for cell in cells))
        return "\n".join([*text, ""])


Section = Callable[[Options], Table | Sequence[Table]]


def spread(values: ArrayLike, digits: int = 2, scale: float = 1.0) -> str:
    """Return 'mean ± standard deviation' over folds or repeats."""
    array = scale * np.atleast_1d(values)
    mean = f"{array.mean():,.{digits}f}"
    return mean if len(array) == 1 else f"{mean} ± {array.std(ddof=1):,.{digits}f}"


def seconds(work: Callable[[], object], repeats: int = 1) -> np.ndarray:
    """Return the wall time of each of `repeats` calls."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return np.array(times)


def compile_seconds(setup: str, statement: str) -> tuple[float, float]:
    """Time `statement` in two new processes: the JIT cache empty, then full."""
    code = (
        f"import time\n{setup}\nstart = time.perf_counter()\n{statement}\n"
        "print(time.perf_counter() - start)"
    )
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"NUMBA_CACHE_DIR": cache}
        cold, warm = (
            float(subprocess.check_output([sys.executable, "-c", code], env=env))
            for _ in range(2)
        )
    return cold, warm


def dense_encoder() -> ColumnTransformer:
    """Return the preprocessing for estimators that need complete, scaled numbers."""
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    scaled = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler())
    nominal = make_column_selector(dtype_include="category")
    return ColumnTransformer([("nominal", one_hot, nominal)], remainder=scaled)


def _hardware() -> str:
    name = platform.processor() or platform.machine()
    with contextlib.suppress(OSError, IndexError):
        lines = Path("/proc/cpuinfo").read_text().split("model name")
        name = lines[1].splitlines()[0].partition(":")[2].strip()
    return f"{os.cpu_count()} cores of {name}"


def _parser(names: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    add = parser.add_argument
    add("--data", type=Path, help="a folder of Parquet files (default: OpenML)")
    add("--only", nargs="+", choices=names, default=names, help="sections to run")
    add("--sets", nargs="+", default=[], help="only these data sets; writes no table")
    add("--full", action="store_true", help="the long form of each section")
    add("--n-jobs", type=int, default=2, help="folds to run at once (default: 2)")
    add("--no-write", action="store_true", help="leave the tables in doc/ alone")
    return parser


def main(
    family: str,
    sections: Sequence[Section],
    add_arguments: Callable[[argparse.ArgumentParser], object] | None = None,
) -> None:
    """Run the sections that the command line names, by their functions' names."""
    by_name = {section.__name__: section for section in sections}
    parser = _parser(list(by_name))
    if add_arguments is not None:
        add_arguments(parser)
    args = parser.parse_args()
    options = Options(args.data, args.full, args.n_jobs, args.sets, args)
    for name in args.only:
        start = time.perf_counter()
        try:
            result = by_name[name](options)
        except _data.Unavailable as reason:
            print(f"== {name} is skipped. {reason}")
            continue
        tables = [result] if isinstance(result, Table) else result
        print(f"== {name} ({time.perf_counter() - start:.0f} s)", *tables, sep="\n")
        sys.stdout.flush()
        if tables and not (args.no_write or args.sets):
            command = f"bench_{family}.py --only {name}" + " --full" * args.full
            source = (
                f"Measured with ``{command}``\n"
                f"on {_hardware()}, {datetime.date.today()}.\n"
            )
            text = "\n".join([*(table.to_rst() for table in tables), source])
            (TABLES / f"{family}_{name}.rst").write_text(text, encoding="utf-8")
