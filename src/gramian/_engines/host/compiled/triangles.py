"""Cholesky's factor of each of many small matrices, and substitution with it.

LAPACK spends more on calls and copies than on arithmetic at this size, and SciPy's wrappers hold
the interpreter lock. All three loops take from each row a combination of the rows before it.
"""

from typing import Any

import numpy as np

from gramian._arrays.libraries import FLOAT64
from gramian._engines.host.compiled.frames import INTEGER, MATRIX, Frame, Matrix
from gramian._engines.host.compiled.ir import INDEX, Code, Value
from gramian._engines.host.compiled.registers import Registers
from gramian._engines.host.compiled.target import Target

STEP = 16  # divides every size
_ROWS = 4  # of a tile
_FACTORISE, _FORWARD, _BACKWARD = range(3)
_FRAME = Frame(
    count=INTEGER,
    size=INTEGER,
    width=INTEGER,
    upper=MATRIX["rows", "size"],
    right=MATRIX["rows", "width"],
)


def factorise(stack: np.ndarray, target: Target) -> None:
    """U, with UᵀU = A, replaces the upper triangle of each A. A failure leaves NaN on its diagonal.

    What lies below the diagonal is neither read nor kept.
    """
    _run(stack, stack, _FACTORISE, target)


def substitute(upper: np.ndarray, right: np.ndarray, transposed: bool, target: Target) -> None:
    """U⁻¹B, or U⁻ᵀB, replaces each B."""
    _run(upper, right, _FORWARD if transposed else _BACKWARD, target)


def _run(upper: np.ndarray, right: np.ndarray, task: int, target: Target) -> None:
    count, size, width = right.shape
    assert (size % STEP, width % STEP, right.flags.c_contiguous) == (0, 0, True)
    frame = _FRAME.fill(FLOAT64, upper.reshape(-1, size), right.reshape(-1, width), count=count)
    _FRAME.routine(_write, Registers.of(target, FLOAT64), task).run(frame)


def _write(code: Code, frame: Any, registers: Registers, task: int) -> None:
    step = max(8, 2 * registers.lanes)

    def share(row: Value, earlier: Value) -> Value:
        """Of the earlier row, that is taken from this one."""
        at = upper.row(row) + earlier if task == _BACKWARD else upper.row(earlier) + row
        return at.load()

    def take_earlier_tiles(rows: list[Value], earlier: tuple[Value, Value]) -> None:
        with code.loop(start, frame.width, step) as column:
            places = [right.row(row) + column for row in rows]
            sums = [code.variable(place.load(step)) for place in places]
            with code.loop(*earlier) as other:
                line = (right.row(other) + column).load(step)
                for total, row in zip(sums, rows, strict=True):
                    total.value -= line * share(row, other)
            for place, total in zip(places, sums, strict=True):
                place.store(total.value)

    def finish(row: Value, later: list[Value]) -> None:
        pivot = share(row, row)
        scale = 1 / (pivot.intrinsic("sqrt") if task == _FACTORISE else pivot)
        shares = [share(other, row) * (scale if task == _FACTORISE else 1) for other in later]
        with code.loop(start, frame.width, step) as column:
            line = (right.row(row) + column).load(step) * scale
            (right.row(row) + column).store(line)
            for other, factor in zip(later, shares, strict=True):
                (right.row(other) + column).increase(line * -factor)

    with code.loop(0, frame.count) as member:
        upper, right = (
            Matrix(each.row(member * frame.size), each.stride)
            for each in (frame.upper, frame.right)
        )
        with code.loop(0, frame.size, _ROWS) as done:
            zero = code.like(0, INDEX)
            start = done // step * step if task == _FACTORISE else zero
            if task == _BACKWARD:
                stop = frame.size - done
                rows, earlier = [stop - (1 + i) for i in range(_ROWS)], (stop, frame.size)
            else:
                rows, earlier = [done + i for i in range(_ROWS)], (zero, done)
            take_earlier_tiles(rows, earlier)
            for index, row in enumerate(rows):
                finish(row, rows[index + 1 :])
