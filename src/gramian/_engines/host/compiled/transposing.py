"""Reads the columns of a matrix into vectors."""

from collections.abc import Callable
from typing import Any

from gramian._engines.host.compiled.frames import Matrix
from gramian._engines.host.compiled.ir import Code, Pointer, Type, Value
from gramian._engines.host.compiled.ir.values import joined


def each_column(
    code: Code,
    matrix: Matrix,
    first_row: Value,
    last_row: Value,
    columns: tuple[Any, Any],
    lanes: int,
    use: Callable[[Value, Value], None],
) -> None:
    """use(k, matrix[first_row:][:lanes, k]) for k in range(*columns), padded with `last_row`."""
    rows = [matrix.row((first_row + lane).at_most(last_row)) for lane in range(lanes)]
    side = 128 // Type(matrix.start.element).bits
    start, stop = columns
    whole = stop - ((stop - start) & (side - 1))
    with code.loop(start, whole, side) as k:
        for offset, column in enumerate(_square([row + k for row in rows], side)):
            use(k + offset, column)
    with code.loop(whole, stop) as k:
        use(k, joined([(row + k).load(1) for row in rows]))


def _square(rows: list[Pointer], side: int) -> list[Value]:
    """Shuffles stay within 128 bits, where they are cheap on every target."""
    lanes, half = len(rows), side // 2
    vectors = [joined([row.load(side) for row in rows[i::side]]) for i in range(side)]
    low = [lane // side * side + lane % side // 2 + lane % 2 * lanes for lane in range(lanes)]
    for _ in range(half.bit_length()):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [a.pick([i + shift for i in low], b) for a, b in pairs for shift in (0, half)]
    return vectors
