"""Piecewise-linear codes of numbers (Gorishniy, Rubachev and Babenko, 2022).

A dense layer learns a sharp bend in one column slowly. A code learns it directly.
"""

import numpy as np
import torch
from torch import Tensor, nn

_N_BINS = 48
_ROWS_FOR_KNOTS = 20_000
# A narrow bin could be steep, which would spoil the bounds.
_NARROWEST_BIN = 0.02
# Adam moves every parameter equally far, so a factor on one is a factor on its rate.
_RISE_RATE, _SCALE_RATE = 0.3, 6.0


class Codes(nn.Module):
    """Scales each input, and appends `n_codes` values for each of the first inputs.

    Those are linear in their input between its `knots`, and constant outside them.
    Each bag learns its own scales and values, so the outputs have an axis of bags if
    there are several.
    """

    knots: Tensor
    #: The mean of each bin's ramp, which goes from 0 at one knot to 1 at the next.
    centres: Tensor

    def __init__(
        self, n_inputs: int, n_numbers: int, n_codes: int, n_bags: int
    ) -> None:
        super().__init__()
        self.n_numbers, self.n_bags = n_numbers, n_bags
        self.n_outputs = n_inputs + n_numbers * n_codes
        self.rises = nn.Parameter(torch.zeros(n_numbers, n_bags, n_codes, _N_BINS))
        self.factors = nn.Parameter(torch.full((n_bags, n_inputs), 1 / _SCALE_RATE))
        # A stream keeps these knots, since its first rows say little about the rest.
        knots = torch.linspace(-2.9, 2.9, _N_BINS + 1)
        centres = torch.special.ndtr(-(knots[1:] + knots[:-1]) / 2)
        self.register_buffer("knots", knots.repeat(n_numbers, 1))
        self.register_buffer("centres", centres.repeat(n_numbers, 1))

    def place_knots(self, X: np.ndarray) -> None:
        """Put the knots at the quantiles of these inputs, before any training."""
        rows = X[:: 1 + X.shape[0] // _ROWS_FOR_KNOTS, : self.n_numbers]
        rows = rows if isinstance(rows, np.ndarray) else rows.toarray()
        knots, centres = np.empty(self.knots.shape), np.empty(self.centres.shape)
        for j, column in enumerate(rows.T):
            # Thin out repeats, so that a column of mostly zeros has bins for the rest.
            values, counts = np.unique(column, return_counts=True)
            values = values.repeat(counts.clip(max=1 + len(column) // _N_BINS))
            levels = np.linspace(0, 1, _N_BINS + 1)
            first, *others = np.quantile(values, levels, method="nearest")
            kept = [first]
            for knot in others:
                kept += [knot] if knot >= kept[-1] + _NARROWEST_BIN else []
            # Ties leave spare knots, which go beyond the rows.
            knots[j] = [*kept, *kept[-1] + np.arange(1, _N_BINS + 2 - len(kept))]
            ramps = (column[:, None] - knots[j, :-1]) / np.diff(knots[j])
            centres[j] = ramps.clip(0, 1).mean(axis=0)
        self.knots.copy_(torch.from_numpy(knots), non_blocking=True)
        self.centres.copy_(torch.from_numpy(centres), non_blocking=True)

    def scales(self) -> Tensor:
        """Return each input's scale, as (n_bags, n_inputs)."""
        return _SCALE_RATE * self.factors

    def knot_values(self) -> Tensor:
        """Return the codes in float64, as (n_bags, n_numbers, n_knots, n_codes)."""
        ramps = self._ramps(self.knots.double())
        values = (_RISE_RATE * self.rises).double() @ ramps[:, None]
        return values.permute(1, 0, 3, 2)

    def _ramps(self, numbers: Tensor) -> Tensor:
        """Take (n_numbers, n_rows), and return (n_numbers, n_bins, n_rows)."""
        knots = self.knots[..., None].type_as(numbers)
        ramps = (numbers[:, None] - knots[:, :-1]) / (knots[:, 1:] - knots[:, :-1])
        return ramps.clamp(0, 1) - self.centres[..., None]

    def forward(self, x: Tensor) -> Tensor:
        outputs = x * self.scales()[:, None]
        if self.n_numbers:
            ramps = self._ramps(x[:, : self.n_numbers].t().contiguous())
            rises = (_RISE_RATE * self.rises).flatten(1, 2).type_as(x)
            values = rises.bmm(ramps).unflatten(1, (self.n_bags, -1)).transpose(0, 1)
            outputs = torch.cat([outputs, values.flatten(1, 2).transpose(1, 2)], dim=2)
        return outputs if self.n_bags > 1 else outputs[0]
