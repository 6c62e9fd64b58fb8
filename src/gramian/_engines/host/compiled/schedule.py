"""Sizes blocks to the caches, tasks to the threads, and all that is held to the memory budget."""

import math
import operator
from typing import NamedTuple

from gramian._arrays.libraries import even_step
from gramian._arrays.memory import format_bytes
from gramian._core.stack import Stack
from gramian._engines.host.compiled.obstacle import Obstacle
from gramian._engines.host.compiled.registers import Registers, rounded_up

NANOSECONDS_PER_THREAD = 300_000  # less work than this does not repay waking a thread
_LONGEST_CALL_NANOSECONDS = 50_000_000  # Ctrl-C is seen between calls
_MOST_TASKS_PER_THREAD = 8
_TASK_PER_CALL = 20  # a task should take this many times as long as setting up a call
_PAIRS_PER_PREPARING = 60  # the same for a point's pairs, against preparing that point
_CHUNK_BYTES = 2048  # a row of a tile; the tile stays in the L1 cache
_OPERAND_CHUNK_BYTES = 16 << 10
_BLOCK_BYTES = 256 << 10  # half of a small L2 cache
_STRIP = 1032  # rows that share one packing of Y
_SHORT_STRIP = 504  # the longest running sum down a column
_LARGEST_STRIP_BYTES = 4 << 20
_CONVERTED_PIECE_BYTES = 4 << 20  # converted columns are best used while still in a cache
_LONGEST_WHOLE_PIECE = 4096  # also bounds the running sum in a lane
_MEMBER_NANOSECONDS = 200  # to begin one member of a stack
_MOST_CHUNKS = 1024  # sums added one after another in float64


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

    Within a call, the code packs a block of columns at a time and sweeps it chunk by chunk.
    """

    threads: int
    strip: int
    group: int
    piece: int
    block: int
    chunk: int
    memory: int

    @property
    def tile(self) -> tuple[int, int]:
        return self.strip, self.piece


def make_schedule(
    shape: tuple[int, int],
    appetite: Appetite,
    registers: Registers,
    threads: int,
    budget: int,
    half: bool,
    tile: tuple[int, int] | None,
) -> Schedule:
    """`half` is for the upper triangle alone, and `tile` forces the size of a call."""
    (n, m), step, itemsize = shape, registers.step, registers.itemsize

    def memory(strip: int, piece: int, block: int) -> int:
        block = rounded_up(piece, step) if appetite.whole_pieces else block
        chunk = block if appetite.whole_pieces else min(block, _CHUNK_BYTES // itemsize)
        packed = (block + step) * appetite.block_numbers + registers.rows * (chunk + step)
        per_piece = piece * (appetite.column_bytes + strip * appetite.entry_bytes)
        return (
            packed * itemsize + rounded_up(strip, registers.rows) * appetite.row_bytes + per_piece
        )

    least = memory(registers.rows, step, step)
    if least > budget:
        raise Obstacle(f"it needs a max_memory of {format_bytes(2 * least)} for these points")
    threads = max(1, min(threads, budget // max(4 * least, 1 << 19)))
    strip, group = _task(shape, appetite, threads, half)
    strip = rounded_up(strip, registers.rows)
    block = _whole(_BLOCK_BYTES // (itemsize * max(1, appetite.streamed_numbers)), step)
    chunk = min(_CHUNK_BYTES, _OPERAND_CHUNK_BYTES // max(1, appetite.operand_numbers)) // itemsize
    chunk = min(block, _whole(chunk, step))
    if appetite.whole_pieces:
        block = chunk = max(_LONGEST_WHOLE_PIECE, rounded_up(tile[1] if tile else 0, step))
    piece = min(group, _MOST_CHUNKS * chunk, _longest_piece(strip, appetite))
    while memory(strip, piece, min(block, rounded_up(piece, step))) > budget // threads:
        if strip > registers.rows and (2 * strip > piece or piece <= step):
            strip = rounded_up(strip // 2, registers.rows)
        else:
            piece = max(step, piece // 2)
    piece = rounded_up(even_step(group, piece), step) if piece > 4 * step else piece
    if half and appetite.entry_bytes:
        strip = piece = min(strip, piece)  # tiles that are made elsewhere lie on one grid
    strip, piece = tile or (strip, piece)
    if half:
        strip = min(strip, piece)  # a strip's first call holds its whole square
    group = m if half or group == m else piece * math.ceil(group / piece)
    block = min(block, rounded_up(min(piece, m), step))
    chunk = min(chunk, block)
    held = threads * memory(min(strip, n), min(piece, m), block)
    return Schedule(threads, strip, group, piece, block // chunk * chunk, chunk, held)


def for_stack(
    one: Schedule, stack: Stack, appetite: Appetite, threads: int, budget: int
) -> Schedule:
    """From one member's schedule on one thread. Where that is a single call, members share it."""
    members, n, m = stack
    threads = max(1, min(threads, budget // max(one.memory, 1 << 19)))
    together, each = (
        1,
        n * appetite.row_bytes + m * (appetite.column_bytes + n * appetite.entry_bytes),
    )
    if one.strip >= n and one.piece >= m:
        fitting = 1 + min(budget // threads - one.memory, _LARGEST_STRIP_BYTES) // each
        repaying = 1 + _TASK_PER_CALL * appetite.call_nanoseconds // member_nanoseconds(
            stack, appetite
        )
        tasks = rounded_up(math.ceil(members / max(1, min(fitting, repaying))), threads)
        together = math.ceil(members / tasks)
    return one._replace(
        threads=threads,
        strip=together * n if together > 1 else min(one.strip, n),
        memory=threads * (one.memory + (together - 1) * each),
    )


def member_nanoseconds(stack: Stack, appetite: Appetite) -> float:
    return _MEMBER_NANOSECONDS + appetite.nanoseconds(stack.rows, rounded_up(stack.columns, 32))


def _task(shape: tuple[int, int], appetite: Appetite, threads: int, half: bool) -> tuple[int, int]:
    """Rows and columns: enough tasks for the threads to end together, but none of them tiny."""
    (n, m), work = shape, appetite.nanoseconds(*shape)
    shortest = _TASK_PER_CALL * appetite.call_nanoseconds
    each = min(_MOST_TASKS_PER_THREAD, max(1, int(work / threads / shortest)))
    tasks = 1 if threads == 1 else threads * each
    if half:
        # Each strip is shorter than the one before, so it takes more of them to even out.
        strips = max(2 * tasks - 1, min(8, int(work / shortest)))
        if appetite.tile_entries:  # square tiles, which repay their points only if they are large
            strips = threads + 1
        return even_step(n, min(_SHORT_STRIP, max(48, math.ceil(n / strips)))), m
    longest = int(shortest * n / work)
    longest = max(_STRIP, min(longest, _LARGEST_STRIP_BYTES // max(1, appetite.row_bytes)))
    strips = math.ceil(n / (_SHORT_STRIP if appetite.sums_columns else longest))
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
    return math.ceil(n / strips), math.ceil(m / groups)


def _longest_piece(strip: int, appetite: Appetite) -> int:
    per_column = strip * appetite.pair_nanoseconds + appetite.column_nanoseconds
    limits = [_LONGEST_CALL_NANOSECONDS / per_column]
    if appetite.column_bytes:
        limits.append(max(strip, _CONVERTED_PIECE_BYTES / appetite.column_bytes))
    if appetite.tile_entries:
        limits.append(appetite.tile_entries / strip)
    if appetite.whole_pieces:
        return _LONGEST_WHOLE_PIECE
    return max(64, int(min(limits)))


def _whole(size: int, step: int) -> int:
    return max(step, size // step * step)
