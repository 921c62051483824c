"""The progress bar behind every `verbose` parameter."""

from numbers import Integral

import numpy as np
from tqdm import tqdm

from sklip._common.params import invalid_parameter


def progress_bar(
    verbose: bool | int, total: int | None, description: str, unit: str = "it"
) -> tqdm:
    """Return a bar to use in a `with` block and `update`; silent unless `verbose`."""
    if not isinstance(verbose, Integral | np.bool_):
        raise invalid_parameter("verbose", "a boolean or an int", verbose)
    return tqdm(total=total, desc=description, unit=unit, disable=not verbose)
