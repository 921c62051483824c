"""The search knows no embedding, and an embedding knows no classifier."""

import pytest

from tests.test_imports import ROOT, imports_in

LAYERS = ["_search", "_embeddings", "_classifiers"]


@pytest.mark.parametrize("layer", LAYERS)
def test_a_folder_imports_itself_and_those_below_it(layer):
    used = {
        module.removeprefix("sklip.multilabel.").partition(".")[0]
        for path in (ROOT / "multilabel" / layer).glob("*.py")
        for module, _ in imports_in(path.read_text("utf-8"))
        if module.startswith("sklip.multilabel")
    }
    assert used == set(LAYERS[: LAYERS.index(layer) + 1])
