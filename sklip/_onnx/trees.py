"""Trees as one TreeEnsembleRegressor, and the bins of an SGT network as a bisection."""

import numpy as np

from sklip._onnx.graph import ML, Answer, Graph
from sklip._sgt.forest.binning import Bins
from sklip._sgt.forest.forest import Forest
from sklip._sgt.forest.layer import LayerForest
from sklip._sgt.forest.records import MULTIWAY, THRESHOLD, find_leaves
from sklip._sgt.stream import Stream

_TEST = np.dtype(
    [
        *((name, "i8") for name in ("tree", "feature", "yes", "no", "missing_is_yes")),
        ("threshold", "f8"),
    ]
)


def stream_answer(g: Graph, stream: Stream, table: str) -> Answer:
    """Return what the trees give: probabilities for each class or label, or values."""
    booster, settings = stream.booster, stream.settings
    constants, values = booster.constants_and_values(settings.horizon)
    sums, error = leaf_sums(g, booster.forest, values, len(constants), table)
    raw = g("Add", sums, constants)
    if settings.has_log_link:
        return Answer(g("Exp", raw), 0, error.max())
    if settings.task == "regression":
        return Answer(raw, error)
    if not settings.n_classes:
        return Answer(g("Sigmoid", raw))
    if len(constants) < settings.n_classes:  # The class without trees has logit zero.
        raw = g("Pad", raw, [0, 1, 0, 0] if settings.n_classes == 2 else [0, 0, 0, 1])
    return Answer(g("Softmax", raw, axis=1))


def leaf_sums(
    g: Graph, forest: Forest, values: np.ndarray, n_outputs: int, table: str
) -> tuple[str, np.ndarray]:
    """Return the sums of the trees numbered k modulo `n_outputs`, and their error.

    The operator compares and adds in double precision, but returns single precision.
    So each output is counted in units of its largest possible sum.
    """
    tests, leaves = _tests(forest), find_leaves(forest.nodes[: forest.n_nodes])
    trees, largest = tests["tree"][leaves], np.zeros(forest.n_trees)
    np.maximum.at(largest, trees, np.abs(values[leaves]))
    units = largest.reshape(-1, n_outputs).sum(axis=0) + np.finfo(float).tiny
    modes = np.full(len(tests), "BRANCH_LEQ")
    modes[leaves] = "LEAF"
    tests = tests[order := np.argsort(tests["tree"], kind="stable")]
    sums = g(
        "TreeEnsembleRegressor",
        _binned_categories(g, forest.bins, table),
        domain=ML,
        n_targets=n_outputs,
        nodes_nodeids=order.tolist(),
        nodes_modes=modes[order].tolist(),
        nodes_treeids=tests["tree"].tolist(),
        nodes_featureids=tests["feature"].tolist(),
        nodes_values_as_tensor=tests["threshold"].copy(),
        nodes_truenodeids=tests["yes"].tolist(),
        nodes_falsenodeids=tests["no"].tolist(),
        nodes_missing_value_tracks_true=tests["missing_is_yes"].tolist(),
        target_nodeids=leaves.tolist(),
        target_treeids=trees.tolist(),
        target_ids=(trees % n_outputs).tolist(),
        target_weights_as_tensor=values[leaves] / units[trees % n_outputs],
    )
    return g("Mul", g.cast(sums, float), units), 1e-6 * units + 1e-12


def _tests(forest: Forest) -> np.ndarray:
    """Return the nodes as tests `x <= threshold`, and after them any further tests.

    A split on categories becomes a chain, with a test for each run of bins that go to
    the same child. The bin after the last is that of missing values. The tests share
    their children, which ONNX Runtime allows on the true side, so no tree is copied.
    """
    nodes = forest.nodes[: forest.n_nodes]
    tests, further = np.zeros(len(nodes), _TEST), []
    tests["tree"] = forest.stats["tree"][: len(nodes)]
    tests["feature"], tests["threshold"] = nodes["feature"], nodes["threshold"]
    tests["missing_is_yes"] = nodes["missing"] == 0
    tests["yes"], tests["no"] = nodes["child"], nodes["child"] + 1
    is_split, n_tests = nodes["child"] != np.arange(len(nodes)), len(nodes)
    for at in np.flatnonzero(is_split & (nodes["kind"] != THRESHOLD)):
        node = nodes[at]
        bins = np.arange(len(forest.bins.categories[int(node["feature"])]))
        if node["kind"] == MULTIWAY:
            branches = np.minimum(bins, node["missing"])
        else:
            members = np.unpackbits(node["members"], bitorder="little")
            branches = members[bins] ^ node["missing"]
        children = node["child"] + np.append(branches, node["missing"]).astype(int)
        ends = np.flatnonzero(np.diff(children))
        chain = tests[[at] * max(len(ends), 1)]
        # If its categories have been forgotten, no row takes the other child.
        chain["threshold"], chain["yes"] = -1, node["child"] + 1 - bool(node["missing"])
        if len(ends):
            chain["threshold"], chain["yes"] = ends, children[ends]
        chain["no"] = np.append(n_tests + np.arange(len(chain) - 1), children[-1])
        tests[at], n_tests = chain[0], n_tests + len(chain) - 1
        further.append(chain[1:])
    return np.concatenate([tests, *further])


def _binned_categories(g: Graph, bins: Bins, table: str) -> str:
    """Replace each category's code by its bin, or by the number of bins."""
    if not bins.categories:
        return table
    columns = g("Split", table, axis=1, n=bins.n_features, num_outputs=bins.n_features)
    columns = columns if bins.n_features > 1 else [columns]
    for j, codes in bins.categories.items():
        columns[j] = g(
            "LabelEncoder",
            columns[j],
            domain=ML,
            keys_tensor=np.append(codes, -1.0),  # It needs at least one.
            values_tensor=np.arange(len(codes) + 1.0),
            default_tensor=np.array([len(codes)], float),
        )
    return g("Concat", *columns, axis=1)


def ranks(g: Graph, layer: LayerForest, table: str) -> str:
    """Return `layer.ranks` of the table: each value's bin is found by bisection."""
    bins = layer.forest.bins
    size = 2 ** int(bins.n_bins.max(initial=1)).bit_length()
    edges = np.full((bins.n_features, size), np.inf)
    for j, first, n in zip(bins.features, bins.start, bins.n_bins, strict=False):
        edges[j, : n - 1] = bins.upper[first : first + n - 1]
    by_bin = layer.ranks(np.ascontiguousarray(edges.T)).T  # An edge is in its own bin.
    at = size * np.arange(bins.n_features)
    flat = g("Identity", edges.ravel())
    while size := size // 2:
        is_above = g("Greater", table, g("Gather", flat, g("Add", at, size - 1)))
        at = g("Add", at, g("Mul", g.cast(is_above, np.int64), size))
    return g("Where", g("IsNaN", table), np.float32(0), g("Gather", by_bin.ravel(), at))
