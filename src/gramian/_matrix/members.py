"""A group of a batched matrix's members: as a stack, or as one matrix where they share work."""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from gramian._arrays.libraries import Array, namespace_of
from gramian._core.stack import by_member
from gramian._matrix.batches import Batch, Batched, Group, batch_of

if TYPE_CHECKING:
    from gramian._matrix.matrix import KernelMatrix


def batch_for(
    whole: "KernelMatrix",
    method: Callable[..., Any],
    operands: Mapping[str, Batched],
    numbers: tuple[int, int],
) -> Batch:
    """`method(matrix, group, *operands)` for all members, with as little repeated as can be."""
    named = {**whole._sides(), **operands}
    batched = [name for name, each in named.items() if each.batch]
    # One matrix serves all members, if they differ only in their rows or in their vectors.
    # A tolerance is relative to the largest row, which each member has of its own.
    more_rows = batched == ["X"] and whole._other is not None and not whole.options.tolerance
    more_vectors = batched in (["V"], ["U"])
    passed = batched if more_rows or more_vectors else list(named)

    def function(group: Group, *stacks: Array) -> Any:
        given = {name: each.array for name, each in named.items()}
        x, y, *rest = (given | dict(zip(passed, stacks, strict=True))).values()
        other = whole._other if y is given["Y"] else y
        own = whole.rows if x is given["X"] else x
        members = 1 if more_rows or more_vectors else group.members
        matrix = whole.between(whole.kernel, own, other, group.options, members)
        if more_vectors and group.members > 1:
            rest[0] = _side_by_side(rest[0], group.members)
            return _one_below_another(method(matrix, group, *rest), group.members)
        return method(matrix, group, *rest)

    if more_vectors:
        numbers = math.prod(named[batched[0]].member) + numbers[1], numbers[1]
    lead = whole.lead(*(each.array for each in operands.values()))
    given = [named[name] for name in passed]
    return Batch(batch_of(named), lead, whole.options, function, given, numbers)


def _side_by_side(rows: Array, members: int) -> Array:
    """The members of a stack of matrices, as the columns of one."""
    xp, (height, width) = namespace_of(rows), rows.shape
    turned = xp.permute_dims(by_member(rows, members, xp), (1, 0, 2))
    return xp.reshape(turned, (height // members, members * width))


def _one_below_another(columns: Array, members: int) -> Array:
    xp, (height, width) = namespace_of(columns), columns.shape
    turned = xp.permute_dims(xp.reshape(columns, (height, members, width // members)), (1, 0, 2))
    return xp.reshape(turned, (members * height, width // members))
