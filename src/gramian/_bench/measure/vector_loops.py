"""Compiled loops that do one thing over and over on cached data, to measure how fast it can go."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gramian._engines.host.compiled.frames import INTEGER, MATRIX, Frame, on_cache_line
from gramian._engines.host.compiled.ir import Code
from gramian._engines.host.compiled.maths.exponential import exp_of_minus
from gramian._engines.host.compiled.registers import Registers
from gramian._engines.host.compiled.target import Target

_FRAME = Frame(passes=INTEGER, size=INTEGER, rows=MATRIX[2, "size"])


def loop(
    values: np.ndarray, passes: int, target: Target, exponentiates: bool
) -> Callable[[], np.ndarray]:
    """Writes exp(−x) of every value, or else ones, `passes` times to an array of its own.

    It releases the interpreter lock, and returns what it wrote.
    """
    dtype, size, registers = values.dtype, len(values), Registers.of(target, values.dtype)
    if not size or size % registers.step:
        raise ValueError(f"the loop takes whole steps of {registers.step} values, not {size}")
    rows = on_cache_line((2, size), dtype)
    rows[0] = values
    routine = _FRAME.routine(_write, registers, exponentiates)
    frame = _FRAME.fill(dtype, rows, passes=passes)

    def run() -> np.ndarray:
        routine.run(frame)
        return rows[1]

    return run


def _write(code: Code, given: Any, registers: Registers, exponentiates: bool) -> None:
    source, out, step = given.rows.row(0), given.rows.row(1), registers.step
    with code.loop(0, given.passes), code.loop(0, given.size, step, never_empty=True) as j:
        if exponentiates:
            (out + j).store(exp_of_minus((source + j).load(step)))
        else:
            (out + j).store(code.like(1, registers.vector(step)))
