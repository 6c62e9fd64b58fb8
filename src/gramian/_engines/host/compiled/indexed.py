"""Small matrix products between listed rows, which NumPy would spend most of its time copying."""

from typing import Any

import numpy as np

from gramian._arrays.libraries import FLOAT64, rounded_up
from gramian._engines.host.compiled.frames import INDEX_MATRIX, INTEGER, MATRIX, Frame
from gramian._engines.host.compiled.ir import Code
from gramian._engines.host.compiled.registers import Registers
from gramian._engines.host.compiled.target import Target

COLUMN_STEP = 8
_ROWS = 6  # of a tile, whose sums then take twelve of AVX2's sixteen registers
_FRAME = Frame(
    count=INTEGER,
    height=INTEGER,
    width=INTEGER,
    pairs=INDEX_MATRIX[2, "count"],
    rows=MATRIX["sources", "height"],
    matrix=MATRIX["height", "width"],
    out=MATRIX["targets", "width"],
)


def add_products(
    out: np.ndarray, rows: np.ndarray, pairs: np.ndarray, matrix: np.ndarray, target: Target
) -> None:
    """out[pairs[0]] += rows[pairs[1]] @ matrix, in as many columns as the matrix spans.

    `out` has room for whole steps of columns.
    """
    count, (height, columns) = pairs.shape[1], matrix.shape
    width = rounded_up(columns, COLUMN_STEP)
    if not count:
        return
    assert pairs.min() >= 0
    assert (pairs.max(axis=1) < (len(out), len(rows))).all()
    padded = np.zeros((height, width))
    padded[:, :columns] = matrix
    frame = _FRAME.fill(FLOAT64, pairs, rows[:, :height], padded, out[:, :width])
    _FRAME.routine(_write, Registers.of(target, FLOAT64)).run(frame)


def _write(code: Code, frame: Any, registers: Registers) -> None:
    with code.loop(0, frame.count, _ROWS, never_empty=True) as first:
        places = [(first + row).at_most(frame.count - 1) for row in range(_ROWS)]
        rows = [frame.rows.row((frame.pairs.row(1) + at).load()) for at in places]
        with code.loop(0, frame.width, COLUMN_STEP) as column:
            sums = [code.variable(0, registers.vector(COLUMN_STEP)) for _ in rows]
            with code.loop(0, frame.height) as term:
                line = (frame.matrix.row(term) + column).load(COLUMN_STEP)
                for total, row in zip(sums, rows, strict=True):
                    total.value += line * (row + term).load()
            for row, total in enumerate(sums):
                with code.branch(first + row < frame.count):
                    at = (frame.pairs.row(0) + (first + row)).load()
                    (frame.out.row(at) + column).increase(total.value)
