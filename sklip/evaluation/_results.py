"""What the results of this package share: how they are saved and printed."""

from collections.abc import Sequence

from sklip._common.formats import State, Versioned, reading


class Result(Versioned):
    """A result that users pickle. In format 1, results recorded no version."""

    def __setstate__(self, state: State) -> None:
        with reading(type(self), state, unstamped=1) as state:
            for name in getattr(self, "__dataclass_fields__", ()):
                if name not in state:
                    raise KeyError(name)
            vars(self).update(state)
            self._unpack(state)


def format_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return aligned columns: the first to the left, the others to the right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return "\n".join(
        "  ".join(
            [line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]
        ).rstrip()
        for line in (header, *rows)
    )
