"""Sums over groups, which give the same bits each time on any device."""

from torch import Tensor


def grouped_sums(values: Tensor, groups: Tensor, count: int, dim: int = 0) -> Tensor:
    """`groups` says to which of `count` sums each place along `dim` belongs."""
    sums = values.new_zeros(*values.shape[:dim], count, *values.shape[dim + 1 :])
    if values.is_cpu:
        return sums.index_add_(dim, groups, values)
    # On a card, `index_add_` adds in whatever order the threads arrive.
    return sums.movedim(dim, 0).index_put((groups,), values.movedim(dim, 0), accumulate=True).movedim(0, dim)
