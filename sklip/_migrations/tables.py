"""Old formats of a table's schema, which the trees and the SGT networks both hold."""

from sklip._base.saving import State

# Format 1 did not count its rows. With this many, a column of few values is settled.
_FORMAT_1_ROWS = 1000


def schema_of_format_1(fitted: State, vocabulary: dict, blank: list[int]) -> State:
    """Return a schema of format 2 for an estimator whose attributes are `fitted`."""
    wanted, names = fitted["categorical_features"], fitted.get("feature_names_in_")
    is_list = not (wanted is None or isinstance(wanted, str))
    uncounted = {"arrivals": 0, "free": None, "repeats": None, "codes": None}
    return {
        "n_features": fitted["n_features_in_"],
        "names": None if names is None else list(names),
        "listed": sorted(vocabulary) if is_list else wanted,
        "categories": {j: list(values) for j, values in vocabulary.items()},
        "history": dict.fromkeys(vocabulary, uncounted),
        "times": {},
        "blank": blank,
        "n_rows": _FORMAT_1_ROWS,
    }


def schema_of_format_2(schema: State) -> State:
    """Return a schema of format 3, which has each column's values beside its counts."""
    schema, categories = dict(schema), {}
    history = schema.pop("history")
    for j, values in schema["categories"].items():
        # Format 1 took a blank column as categorical if its dtype was.
        if j not in schema["blank"]:
            codes = history[j]["codes"] or list(range(len(values)))
            categories[j] = history[j] | {"codes": {"keys": values, "values": codes}}
    return schema | {"categories": categories, "notations": {}}
