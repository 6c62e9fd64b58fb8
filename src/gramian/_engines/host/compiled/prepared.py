"""A small dense matrix, with all of its calls' frames but the addresses worked out ahead."""

import numpy as np

from gramian._arrays.libraries import length, spans
from gramian._core.job import Job, Repeat
from gramian._engines.host.compiled import nest, statistics
from gramian._engines.host.compiled.frames import ABSENT, Scratch, located
from gramian._engines.host.compiled.layout import Layout
from gramian._engines.host.compiled.reducers import Store
from gramian._engines.host.compiled.sources import InRegisters
from gramian._engines.threads import available_threads, map_in_threads


def prepared(job: Job, layout: Layout) -> Repeat | None:
    """Only for direct sums, whose bits depend on neither the tiles nor the threads."""
    (n, m), dtype, features, schedule = job.shape, job.dtype, job.features, layout.schedule
    sources = [s for s in layout.sources if isinstance(s, InRegisters) and s.is_plain]
    if len(sources) < len(layout.sources) or schedule.piece < m:
        return None
    half, routine, constants = layout.half, layout.routine, layout.recipe.constants

    def prepare(rows: slice) -> tuple:
        columns = slice(rows.start * half, m)
        shape, offset = (length(rows), length(columns)), rows.start - columns.start
        first, zero = (offset if has else nest.NO_DIAGONAL for has in (half, job.symmetric))
        head = nest.FRAME.pack(
            1, *shape, schedule.block, schedule.chunk, first, zero, nest.NO_DIAGONAL
        )
        height = shape[0]
        tails = [(s.scratch_size(height, schedule), s.fields(height, schedule)) for s in sources]
        return rows.start * dtype.itemsize, columns.start * dtype.itemsize, head, tails

    strips = [prepare(rows) for rows in spans(n, schedule.strip)]

    def compute(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        out = np.empty((n, m), dtype)
        (x_at, x_stride), (y_at, y_stride), (out_at, _) = (
            located(x, dtype, (n, features)),
            located(y, dtype, (m, features)),
            located(out, dtype, (n, m)),
        )

        def fill(strip: tuple) -> None:
            (top, left, frame, tails), scratch = strip, Scratch(layout.scratch_bytes, dtype)
            corner = out_at + top * m + left
            frame += Store.frame.pack(corner, m, 0, *((corner, m) if half else ABSENT)) + constants
            sides = x_at + top * x_stride, x_stride, y_at + left * y_stride, y_stride
            for size, fields in tails:
                frame += statistics.FRAME.pack(scratch.take(size), *fields, *sides, *ABSENT)
            routine.run(frame)

        threads = schedule.threads
        if threads > 1:  # asking takes as long as a tenth of a small call
            threads = min(threads, available_threads())
        map_in_threads(fill, strips, threads, uses_blas=False)
        return out

    return compute
