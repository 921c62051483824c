"""The progress bar behind every `verbose` parameter."""

from tqdm import tqdm

from sklip._common.params import check_verbose


def progress_bar(
    verbose: bool | int, total: int | None, description: str, unit: str = "it"
) -> tqdm:
    """Return a bar to use in a `with` block and `update`; silent unless `verbose`."""
    is_shown = check_verbose(verbose)
    return tqdm(total=total, desc=description, unit=unit, disable=not is_shown)
