"""Sizes blocks to the caches, tasks to the threads, and all that is held to the memory budget.

Nothing here sees a kernel or a point, so jobs of one shape can share a schedule.
"""

import functools
import math
import operator
from typing import NamedTuple, Self

from gramian._arrays.libraries import even_step, rounded_up, spans
from gramian._core.job import Job
from gramian._core.stack import Stack

_LONGEST_CALL_NANOSECONDS = 50_000_000  # Ctrl-C is seen between calls
_MOST_TASKS_PER_THREAD = 8
_TASK_PER_CALL = 20  # a task should take this many times as long as setting up a call
_THREAD_PER_CALL = 12  # the same for the work of each of many threads
_PAIRS_PER_PREPARING = 60  # the same for a point's pairs, against preparing that point
_CHUNK_BYTES = 2048  # a row of a tile; the tile stays in the L1 cache
_OPERAND_CHUNK_BYTES = 16 << 10
_BLOCK_BYTES = 320 << 10  # most of a small L2 cache
_STRIP = 1032  # rows that share one packing of Y
_SHORT_STRIP = 504  # the longest running sum down a column
_LARGEST_STRIP_BYTES = 4 << 20
_CONVERTED_PIECE_BYTES = 4 << 20  # converted columns are best used while still in a cache
_MOST_SHARED_BYTES = 256 << 20
_LONGEST_WHOLE_PIECE = 4096  # also bounds the running sum in a lane
_MEMBER_NANOSECONDS = 200  # to begin one member of a stack
_MOST_CHUNKS = 1024  # sums added one after another in float64
_SUMS_PER_THREAD = 4


class Traits(NamedTuple):
    """All that a schedule knows of its job."""

    stack: Stack
    itemsize: int
    outputs: int  # columns of the operand; 0 without one
    has_out: bool
    may_mirror: bool
    budget: int
    tile: tuple[int, int] | None  # forces the size of a call

    @classmethod
    def of(cls, job: Job) -> Self:
        return cls(
            job.stack,
            job.dtype.itemsize,
            0 if job.operand is None else job.vectors,
            job.out is not None,
            job.symmetric and not job.skipped_diagonal and job.members == 1,
            job.options.budget(),
            job.options.tile,
        )

    @property
    def shape(self) -> tuple[int, int]:
        return self.stack.rows, self.stack.columns

    def sums(self, threads: int) -> int:
        """How many whole results a symmetric product keeps; 0 if not one for each thread."""
        affordable = self.budget // (32 * self.stack.rows * max(1, self.outputs)) - 1
        return max(0, min(_SUMS_PER_THREAD if threads > 1 else 1, affordable // threads)) * threads


class Grain(NamedTuple):
    """A call's rows and columns come in these multiples. `strip` is its best height, if known."""

    rows: int = 1
    columns: int = 1
    strip: int = 0


class Appetite(NamedTuple):
    """Roughly what some part of a job costs. Those of all its parts are added up."""

    call_nanoseconds: float = 0
    pair_nanoseconds: float = 0
    row_nanoseconds: float = 0
    column_nanoseconds: float = 0
    streamed_numbers: int = 0  # for each column of a block, read for every row
    operand_numbers: int = 0  # those of them that are read beside the profile
    block_numbers: int = 0  # scratch memory for each column of a block
    row_bytes: int = 0
    column_bytes: int = 0  # for each column of a piece
    shared_bytes: int = 0  # for each column of the matrix, to prepare it once for all strips
    entry_bytes: int = 0  # for each entry of a strip by a piece
    tile_entries: int = 0  # how many of those suit it best
    whole_pieces: int = 0  # if not 0, a piece must be one block and one chunk
    sums_columns: int = 0  # if not 0, strips must be short

    def __add__(self, other: "Appetite") -> "Appetite":  # type: ignore[override]
        return Appetite(*map(operator.add, self, other))

    def nanoseconds(self, rows: int, columns: int) -> float:
        sides = rows * self.row_nanoseconds + columns * self.column_nanoseconds
        return rows * columns * self.pair_nanoseconds + sides


class Schedule(NamedTuple):
    """A call is a strip of rows by a piece of columns, and a task a strip by a group of pieces.

    Within a call, compiled code packs a block of columns at a time and sweeps it chunk by chunk.
    """

    threads: int
    useful_threads: int  # had there been no limit on them
    stack: Stack
    strip: int
    group: int
    piece: int
    block: int
    chunk: int
    half: bool  # only the upper triangle is computed
    sums: int  # of a product that is so halved
    shares: bool  # all of Y is prepared once
    memory: int
    least_budget: int  # a smaller one is overrun

    @property
    def tile(self) -> tuple[int, int]:
        return self.strip, self.piece

    @property
    def strips(self) -> list[slice]:
        return self.stack.strips(self.tile)

    @property
    def groups(self) -> list[slice]:
        return spans(self.stack.columns, self.group)

    @property
    def stored(self) -> list[tuple[slice, list[slice]]]:
        """The rows and pieces of each task of a dense matrix.

        Threads that first touch a page together both clear it. So they begin on different rows,
        and mirror mostly into rows that are done. The smallest strips of a half come last.
        """
        strips = self.strips
        if self.half:
            first = max(0, len(strips) - math.isqrt(self.threads * len(strips)))
            strips[:first] = reversed(strips[:first])
        return [
            (rows, spans(group.stop, self.piece, rows.start if self.half else group.start))
            for group in self.groups
            for rows in strips
        ]


@functools.lru_cache(maxsize=64)
def schedule_for(
    traits: Traits, appetite: Appetite, grain: Grain, half: bool, threads: int
) -> Schedule:
    """`appetite` is that of the maker of tiles. With `half`, it mirrors what it computes."""
    return _Scheduler(traits, appetite, grain, half).schedule(threads)


class _Scheduler:
    def __init__(self, traits: Traits, appetite: Appetite, grain: Grain, half: bool) -> None:
        self._traits, self._grain, self._half = traits, grain, half
        self._appetite = appetite + Appetite(
            column_bytes=4 * traits.outputs * traits.itemsize,
            entry_bytes=3 * traits.itemsize * traits.has_out,
            tile_entries=(traits.has_out and not appetite.tile_entries) << 22,
        )
        self._least = 2 * self._memory(grain.rows, grain.columns, grain.columns)
        self._budget = max(traits.budget, self._least) // 2  # the threads share the rest

    def schedule(self, threads: int) -> Schedule:
        traits, appetite, half = self._traits, self._appetite, self._half
        members, n, m = traits.stack
        work = members * self._member_nanoseconds if members > 1 else appetite.nanoseconds(n, m)
        # Threads set up their calls one after another, so t of them take work / t + t calls.
        calls = work / (1.6 if half else 1) / appetite.call_nanoseconds
        useful = max(1, int(math.sqrt(calls)), int(calls / _THREAD_PER_CALL))
        threads = min(threads, useful, self._budget // max(2 * self._least, 1 << 19)) or 1
        sharing = 1 if members > 1 else threads
        strip, group = self._task(sharing)
        strip, piece, block, chunk = self._call(strip, group, self._budget // sharing)
        group = m if half or group == m else rounded_up(group, piece)
        strip, piece = min(strip, n), min(piece, m)
        memory = self._memory(strip, piece, block)
        if members > 1:
            threads = max(1, min(threads, self._budget // max(memory, 1 << 19)))
            if (strip, piece) == (n, m):
                strip, memory = self._members_together(threads, memory)
        shared = self._shared_bytes(strip)
        sums = traits.sums(threads) if half and traits.outputs else 0
        return Schedule(
            threads,
            useful,
            traits.stack,
            strip,
            group,
            piece,
            block // chunk * chunk,
            chunk,
            half,
            sums,
            shared > 0,
            threads * memory + shared + 8 * n * traits.outputs * (sums + bool(sums)),
            self._least,
        )

    def _shared_bytes(self, strip: int) -> int:
        """For preparing Y once, if several strips gain by that and there is room."""
        members, n, m = self._traits.stack
        needed = m * self._appetite.shared_bytes
        fits = needed <= min(self._traits.budget // 4, _MOST_SHARED_BYTES)
        return needed if fits and members == 1 and n > strip else 0

    def _memory(self, strip: int, piece: int, block: int) -> int:
        """Of one thread."""
        appetite, (rows, step, _), itemsize = self._appetite, self._grain, self._traits.itemsize
        block = rounded_up(piece, step) if appetite.whole_pieces else block
        chunk = block if appetite.whole_pieces else min(block, _CHUNK_BYTES // itemsize)
        packed = (block + step) * appetite.block_numbers + rows * (chunk + step)
        per_piece = piece * (appetite.column_bytes + strip * appetite.entry_bytes)
        return packed * itemsize + rounded_up(strip, rows) * appetite.row_bytes + per_piece

    def _task(self, threads: int) -> tuple[int, int]:
        """Rows and columns: enough tasks for the threads to end together, but none of them tiny."""
        appetite, (n, m), best = self._appetite, self._traits.shape, self._grain.strip
        work, shortest = appetite.nanoseconds(n, m), _TASK_PER_CALL * appetite.call_nanoseconds
        most = _MOST_TASKS_PER_THREAD // (2 if best else 1)  # its strips are short already
        each = min(most, max(1, int(work / threads / shortest)))
        tasks = 1 if threads == 1 else threads * each
        if self._half:
            # Each strip is shorter than the one before, so it takes more of them to even out.
            strips = max(2 * tasks - 1, min(8, int(work / shortest)))
            if appetite.entry_bytes:  # square tiles repay their points only if they are large
                strips = min(strips, threads + 1)
            return even_step(n, min(best or _SHORT_STRIP, max(48, math.ceil(n / strips)))), m
        longest = int(shortest * n / work)
        longest = max(_STRIP, min(longest, _LARGEST_STRIP_BYTES // max(1, appetite.row_bytes)))
        strips = math.ceil(n / (best or (_SHORT_STRIP if appetite.sums_columns else longest)))
        # Each strip prepares all the columns again, and each group all the rows.
        fewest_rows, fewest_columns = (
            max(64, _PAIRS_PER_PREPARING * cost / appetite.pair_nanoseconds)
            for cost in (appetite.column_nanoseconds, appetite.row_nanoseconds)
        )
        strips = max(strips, min(tasks, int(n / fewest_rows)))
        if strips >= threads or m <= 2 * n:
            strips = rounded_up(strips, threads)
        groups = min(
            math.ceil(tasks / strips), max(math.ceil(threads / strips), int(m / fewest_columns))
        )
        # The last thread starts half a call later than the first, so it gets a shorter strip.
        late = n * min(0.25, appetite.call_nanoseconds / 2 / work) * (1 < threads == strips)
        return math.ceil((n + late) / strips), math.ceil(m / groups)

    def _call(self, strip: int, group: int, budget: int) -> tuple[int, int, int, int]:
        """The strip, piece, block and chunk that cut a task up within one thread's budget."""
        traits, appetite, (rows, step, _) = self._traits, self._appetite, self._grain
        strip = rounded_up(strip, rows)
        block = _whole(_BLOCK_BYTES // (traits.itemsize * max(1, appetite.streamed_numbers)), step)
        chunk = min(_CHUNK_BYTES, _OPERAND_CHUNK_BYTES // max(1, appetite.operand_numbers))
        chunk = min(block, _whole(chunk // traits.itemsize, step))
        if appetite.whole_pieces:
            forced = rounded_up(traits.tile[1] if traits.tile else 0, step)
            block = chunk = max(_LONGEST_WHOLE_PIECE, forced)
        piece = min(group, _MOST_CHUNKS * chunk, self._longest_piece(strip))
        while self._memory(strip, piece, min(block, rounded_up(piece, step))) > budget:
            if strip > rows and (2 * strip > piece or piece <= step):
                strip = rounded_up(strip // 2, rows)
            else:
                piece = max(step, piece // 2)
        aligned = max(step, 16)  # whole vectors, for BLAS too
        piece = rounded_up(even_step(group, piece), aligned) if piece > 4 * aligned else piece
        if self._half and appetite.entry_bytes:
            strip = piece = min(strip, piece)  # on one grid, strips can share their columns
        strip, piece = traits.tile or (strip, piece)
        if self._half:
            strip = min(strip, piece)  # a strip's first call holds its whole square
        block = min(block, rounded_up(min(piece, traits.stack.columns), step))
        return strip, piece, block, min(chunk, block)

    def _longest_piece(self, strip: int) -> int:
        appetite = self._appetite
        if appetite.whole_pieces:
            return _LONGEST_WHOLE_PIECE
        per_column = strip * appetite.pair_nanoseconds + appetite.column_nanoseconds
        limits = [_LONGEST_CALL_NANOSECONDS / per_column]
        if appetite.column_bytes and not self._shared_bytes(strip):
            limits.append(max(strip, _CONVERTED_PIECE_BYTES / appetite.column_bytes))
        if appetite.tile_entries:
            limits.append(appetite.tile_entries / strip)
        return max(64, int(min(limits)))

    @property
    def _member_nanoseconds(self) -> float:
        _, n, m = self._traits.stack
        return _MEMBER_NANOSECONDS + self._appetite.nanoseconds(n, rounded_up(m, 32))

    def _members_together(self, threads: int, memory: int) -> tuple[int, int]:
        """The rows and memory of a call that takes several members whole, given one's memory."""
        appetite, (members, n, m) = self._appetite, self._traits.stack
        each = n * appetite.row_bytes + m * (appetite.column_bytes + n * appetite.entry_bytes)
        fitting = 1 + min(self._budget // threads - memory, _LARGEST_STRIP_BYTES) // each
        repaying = 1 + _TASK_PER_CALL * appetite.call_nanoseconds // self._member_nanoseconds
        tasks = rounded_up(math.ceil(members / max(1, min(fitting, repaying))), threads)
        together = math.ceil(members / tasks)
        return together * n, memory + (together - 1) * each


def _whole(size: int, step: int) -> int:
    return max(step, size // step * step)
