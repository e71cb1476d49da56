"""A sparse matrix that is the product of two smaller ones."""

from functools import cached_property

from scipy.sparse import csr_array

from adbandit.arrays import Floats


class Matrix:
    """(rows, terms) x (terms, columns), never multiplied out."""

    def __init__(self, rows: csr_array, terms: csr_array) -> None:
        self._rows, self._terms = rows, terms
        self._transposed = rows.T, terms.T

    def by_row(self, weights: Floats) -> Floats:
        """matrix @ weights"""
        sums: Floats = self._rows @ (self._terms @ weights)
        return sums

    def by_column(self, weights: Floats) -> Floats:
        """weights @ matrix"""
        rows, terms = self._transposed
        sums: Floats = terms @ (rows @ weights)
        return sums

    @cached_property
    def squared(self) -> "Matrix":
        """Entry by entry."""
        factors = self._rows, self._terms
        return Matrix(*[csr_array((m.data**2, m.indices, m.indptr), m.shape) for m in factors])
