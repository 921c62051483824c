"""The GPU benchmark, which must work on the first GPU that it meets."""

from functools import partial
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

from sklip.nets import MLP


def test_both_devices_are_timed_beside_stock_skorch(cuda, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples" / "benchmarks")
    bench = import_module("bench_gpu")
    tiny = partial(MLP, hidden_layer_sizes=(4,))
    monkeypatch.setattr(bench, "NETS", {"Tiny": (tiny, (3,), 4, 4)})
    monkeypatch.setattr(bench, "LIMITS", {"LCC": bench.LIMITS["LCC"]})
    monkeypatch.setattr("torch.cuda.get_device_name", lambda: "Some GPU")
    table = bench.speed(SimpleNamespace(full=False))
    assert [row[:2] for row in table.rows] == [["Tiny", "cpu"], ["Tiny", "cuda"]]
    assert {len(row) for row in table.rows} == {len(table.header)}
    assert all(float(row[2].split()[0].replace(",", "")) > 0 for row in table.rows)
    assert "Some GPU" in table.method
