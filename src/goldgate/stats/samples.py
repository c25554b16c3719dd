"""Accumulates one system's scores: a row for each unit (a case or a conversation), a column for each measure."""

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
IntArray = NDArray[np.int64]
BoolArray = NDArray[np.bool_]


class Samples:
    """Samples arrive in rounds, and a round's weight in a unit's mean is fixed, however many it holds.

    A unit is sampled more because of what it has shown. If each sample counted equally, a first failure would be
    diluted by the samples that it triggered, while a first success would stand alone, and means would drift upwards.
    """

    def __init__(self, units: int, measures: int) -> None:
        self.shape = units, measures
        self.count, self.total, self.squares = (np.zeros(self.shape) for _ in range(3))
        self.rounds, self._weights, self._means, self._inverse_sizes = (np.zeros(self.shape) for _ in range(4))

    def add_round(self, units: IntArray, values: FloatArray, weight: float = 1.0) -> None:
        """Add one round. `values` has a row for each entry of `units`, with NaN for a missing measure."""
        size, measures = self.count.size, self.shape[1]
        is_measured = ~np.isnan(values)
        cells = (units[:, None] * measures + np.arange(measures))[is_measured]
        measured_values = values[is_measured]
        count, total, squares = (
            np.bincount(cells, weights, size).reshape(self.shape)
            for weights in (None, measured_values, measured_values**2)
        )
        inverse_count = np.where(count > 0, 1 / np.maximum(count, 1), 0.0)
        self.count += count
        self.total += total
        self.squares += squares
        self.rounds += count > 0
        self._weights += np.where(count > 0, weight, 0.0)
        self._means += weight * total * inverse_count
        self._inverse_sizes += weight**2 * inverse_count

    @property
    def mean(self) -> FloatArray:
        """The weighted mean of each cell, or 0 for a cell without samples."""
        return self._means / np.maximum(self._weights, 1)

    @property
    def uncertainty(self) -> FloatArray:
        """The variance of `mean`, for samples of variance 1."""
        return self._inverse_sizes / np.square(np.maximum(self._weights, 1))

    @property
    def varies(self) -> BoolArray:
        return self.squares - self.total**2 / np.maximum(self.count, 1) > 1e-9
