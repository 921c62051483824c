"""Draws a chart from a benchmark's table, so that each figure is written down once.

.. chart:: trees_streams
   :table: 2
   :columns: SGT | river
   :axis: Error, %

   The caption.
"""

import csv
import re
from pathlib import Path

import numpy as np
from docutils import nodes
from docutils.parsers.rst import directives
from matplotlib.figure import Figure
from sphinx.util.docutils import SphinxDirective

_NUMBER = re.compile(r"-?[\d,]*\.?\d+")


def read_table(path, number):
    """Return the header and the rows of the file's table of that number, from 1."""
    text = path.read_text("utf-8").split(".. csv-table::")[number]
    lines = text.split("\n\n")[1].splitlines()
    header, *rows = csv.reader(lines, skipinitialspace=True)
    return header, rows


def first_number(cell):
    found = _NUMBER.match(cell)
    return float(found[0].replace(",", "")) if found else np.nan


def draw(labels, series, axis, is_log):
    """Return a dot plot with a line for each label, and a marker for each series."""
    height = 1.3 + 0.27 * len(labels)
    figure = Figure(figsize=(7, height), layout="constrained")
    ax = figure.subplots()
    for k, (name, values) in enumerate(series.items()):
        style = {"marker": "oDs^vP"[k], "markersize": 8 if k == 0 else 5}
        ax.plot(values, range(len(labels)), ls="", label=name, alpha=0.85, **style)
    ax.set_yticks(range(len(labels)), labels)
    ax.set(xlabel=axis, ylim=(len(labels) - 0.5, -0.5))
    if is_log:
        ax.set_xscale("log")
    ax.grid(axis="y", color="0.9")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


class Chart(SphinxDirective):
    required_arguments, has_content = 1, True
    option_spec = {
        "table": directives.positive_int,
        "columns": directives.unchanged_required,
        "rows": directives.unchanged_required,  # a pattern that their labels match
        "label-columns": directives.positive_int,
        "axis": directives.unchanged_required,
        "log": directives.flag,
    }

    def run(self):
        source, name, options = Path(self.env.srcdir), self.arguments[0], self.options
        path = source / "benchmarks" / "tables" / f"{name}.rst"
        self.env.note_dependency(path)
        header, rows = read_table(path, options.get("table", 1))
        rows = {", ".join(r[: options.get("label-columns", 1)]): r for r in rows}
        labels = [one for one in rows if re.search(options.get("rows", ""), one)]
        series = {
            column: [first_number(rows[one][header.index(column)]) for one in labels]
            for column in map(str.strip, options["columns"].split("|"))
        }
        image = Path("_build", "charts", f"{name}_{options.get('table', 1)}.png")
        (source / image).parent.mkdir(parents=True, exist_ok=True)
        chart = draw(labels, series, options["axis"], "log" in options)
        chart.savefig(source / image, dpi=150)
        text = " ".join(self.content)
        picture = nodes.image(uri=f"/{image.as_posix()}", alt=text, width="640")
        return [nodes.figure("", picture, nodes.caption("", text))]


def setup(app):
    app.add_directive("chart", Chart)
    return {"parallel_read_safe": True}
