"""The progress bar behind every `verbose` parameter, and parallel tasks under one."""

from collections.abc import Sequence
from typing import Any

from sklearn.utils.parallel import Parallel
from tqdm import tqdm

from sklip._base.params import VERBOSE, check_param


def progress_bar(
    verbose: bool | int, total: int | None, description: str, unit: str = "it"
) -> tqdm:
    """Return a bar to use in a `with` block and `update`; silent unless `verbose`."""
    is_shown = check_param("verbose", verbose, *VERBOSE)
    return tqdm(total=total, desc=description, unit=unit, disable=not is_shown)


def run_tasks(tasks: Sequence[Any], n_jobs: int | None, bar: tqdm) -> list[Any]:
    """Return the results of scikit-learn's `delayed` tasks, counting each on `bar`."""
    results = []
    with bar:
        for result in Parallel(n_jobs, return_as="generator")(tasks):
            results.append(result)
            bar.update()
    return results
