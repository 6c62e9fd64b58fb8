"""Compiled loops that do one thing over and over on cached data, to measure how fast it can go."""

from collections.abc import Callable

import numpy as np

from gramian._arrays.memory import CACHE_LINE
from gramian._engines.host.compiled import jit
from gramian._engines.host.compiled.frames import INTEGER, MATRIX, Frame, located
from gramian._engines.host.compiled.ir import Module, Pointer
from gramian._engines.host.compiled.maths.exponential import exp_of_minus
from gramian._engines.host.compiled.registers import Registers
from gramian._engines.host.compiled.target import Target

_FRAME = Frame(passes=INTEGER, size=INTEGER, rows=MATRIX)


def loop(
    values: np.ndarray, passes: int, target: Target, exponentiates: bool
) -> Callable[[], np.ndarray]:
    """Writes exp(−x) of every value, or else ones, `passes` times to an array of its own.

    It releases the interpreter lock, and returns what it wrote.
    """
    dtype, size, registers = values.dtype, len(values), Registers.of(target, values.dtype)
    if not size or size % registers.step:
        raise ValueError(f"the loop takes whole steps of {registers.step} values, not {size}")
    # A vector that straddles two cache lines costs two accesses.
    memory = np.empty(2 * values.nbytes + CACHE_LINE, np.uint8)
    aligned = memory[-memory.ctypes.data % CACHE_LINE :][: 2 * values.nbytes]
    rows = aligned.view(dtype).reshape(2, size)
    rows[0] = values
    routine = jit.compiled(_write, registers, exponentiates)
    frame = _FRAME.pack(passes, size, *located(rows, dtype, (2, size)))

    def run() -> np.ndarray:
        routine.run(frame)
        return rows[1]

    return run


def _write(registers: Registers, exponentiates: bool) -> Module:
    module, step = registers.module(), registers.step
    with module.function("run") as (code, (address,)):
        given = _FRAME.read(Pointer(address, "i64"), registers.element)
        source, out = given.rows.row(0), given.rows.row(1)
        with code.loop(0, given.passes), code.loop(0, given.size, step, never_empty=True) as j:
            if exponentiates:
                (out + j).store(exp_of_minus((source + j).load(step)))
            else:
                (out + j).store(code.like(1, registers.vector(step)))
    return module
