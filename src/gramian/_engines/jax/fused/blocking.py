"""How a job is cut up for a Hopper GPU: the way to each statistic, block sizes and the grid.

A block of 128 threads owns some rows and walks some columns, a stage at a time. Each thread holds
1/32 of the block's rows and 1/4 of a tile's columns, and has 255 registers to do it in.
"""

import enum
import math
from dataclasses import dataclass

from gramian._core.formula import Formula
from gramian._core.job import Job
from gramian._core.reductions import Product
from gramian._core.statistics import Dot, SquaredDistance, Statistic

MOST_EXPANDED_FEATURES = 128  # of all statistics together: their halves fill shared memory
MOST_FEATURES_IN_REGISTERS = 16
MOST_NARROW_VECTORS = 4  # more columns of V than this go through the tensor cores
FEATURES_PER_TURN = 2  # of the loop over features
TILE_COLUMNS = 64

_MOST_FEATURES_DIRECT = 6  # beyond this the tensor cores take fewer instructions
_MOST_VECTORS_AT_ONCE = 80
_LONG_STAGE = 256
# Features and sums for each pair. Past this a second, unmasked or unrolled copy of the inner loop
# saves a few percent of a run, and costs seconds of compiling.
_MOST_LIGHT_WORK = 9
_REGISTERS_FOR_ROWS = 96
_ENOUGH_BLOCKS = 8192  # so many waves over the multiprocessors that the last one costs little
_FEWEST_STAGES = 8  # to pay for starting a block


class Method(enum.Enum):
    UNROLLED = enum.auto()  # direct differences, with the block's rows in registers
    LOOPED = enum.auto()  # direct differences, a few features at a time from global memory
    EXPANDED = enum.auto()  # tensor cores, and LOOPED for a tile that they would get wrong


@dataclass(frozen=True)
class Blocking:
    shape: tuple[int, int]
    methods: tuple[Method, ...]
    rows: int
    columns: int  # of a stage
    vectors: int = 1  # columns of V that one block multiplies
    vector_blocks: int = 1
    slicing: tuple[int, int] | None = None  # a long stage's slices: their width, how many a turn
    always_masks: bool = False
    leaf: int | None = None  # of `Visits`, if blocks follow such a list

    @property
    def row_blocks(self) -> int:
        return math.ceil(self.shape[0] / self.rows)

    @property
    def stages(self) -> int:
        return round_up(self.shape[1], self.leaf or self.columns) // self.columns

    @property
    def padded(self) -> tuple[int, int]:
        return self.row_blocks * self.rows, self.stages * self.columns

    @property
    def stages_per_part(self) -> int:
        if self.leaf is not None:
            return self.stages
        parts = math.ceil(_ENOUGH_BLOCKS / (self.row_blocks * self.vector_blocks))
        return max(_FEWEST_STAGES, math.ceil(self.stages / parts))

    @property
    def parts(self) -> int:
        """How many blocks share the columns of one row."""
        return math.ceil(self.stages / self.stages_per_part)


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def expanded_width(width: int) -> int:
    return 16 if width <= 16 else round_up(width, 32)


def widths_of(job: Job, formula: Formula) -> list[int]:
    return [statistic.width(job.features) for statistic in formula.statistics]


def can_expand(statistic: Statistic, job: Job) -> bool:
    distance = type(statistic) is SquaredDistance and job.options.formulation != "cdist"
    return distance or type(statistic) is Dot


def choose_methods(job: Job, formula: Formula) -> tuple[Method, ...]:
    methods, registers, shared = [], MOST_FEATURES_IN_REGISTERS, MOST_EXPANDED_FEATURES
    for statistic, width in zip(formula.statistics, widths_of(job, formula), strict=True):
        worthwhile = width > _MOST_FEATURES_DIRECT or job.options.formulation == "expansion"
        if can_expand(statistic, job) and worthwhile and expanded_width(width) <= shared:
            methods.append(Method.EXPANDED)
            shared -= expanded_width(width)
        elif width <= registers:
            methods.append(Method.UNROLLED)
            registers -= width
        else:
            methods.append(Method.LOOPED)
    return tuple(methods)


def choose_blocking(job: Job, formula: Formula) -> Blocking:
    methods, widths = choose_methods(job, formula), widths_of(job, formula)
    if job.reduction.stores_matrix:
        # Square, so that a tile of k(X) and its mirror image take the same path.
        return Blocking(dense_shape(job.shape), methods, TILE_COLUMNS, TILE_COLUMNS)
    vectors, vector_blocks = 1, 1
    if type(job.reduction) is Product:
        vectors = job.arrays[2].shape[1]
        if vectors > MOST_NARROW_VECTORS:
            vector_blocks = math.ceil(vectors / _MOST_VECTORS_AT_ONCE)
            vectors = round_up(math.ceil(vectors / vector_blocks), 8)
        elif set(methods) == {Method.UNROLLED}:
            return sliced_blocking(job, methods, sum(widths), vectors)
    width = sum(widths)
    crowded = methods[0] is Method.UNROLLED and width > _MOST_FEATURES_DIRECT
    crowded |= methods[0] is Method.EXPANDED and width > 64
    roomy = len(methods) == 1 and vectors <= 16 and not crowded
    rows = 128 if roomy and job.shape[0] > 64 else 64
    masks = Method.EXPANDED not in methods and width > _MOST_LIGHT_WORK
    return Blocking(
        job.shape, methods, rows, TILE_COLUMNS, vectors, vector_blocks, always_masks=masks
    )


def sliced_blocking(job: Job, methods: tuple[Method, ...], inputs: int, sums: int) -> Blocking:
    """For direct differences that hold `inputs` numbers for each row and add to `sums`."""
    rows, registers_per_row = 256, inputs + 4 * sums
    while rows > 64 and (
        rows // 32 * registers_per_row > _REGISTERS_FOR_ROWS or rows >= 2 * job.shape[0]
    ):
        rows //= 2
    light, vectors = inputs + sums <= _MOST_LIGHT_WORK, job.arrays[2].shape[1]
    slicing = (16, 1) if sums == 1 else (8, 2 if light else 1)
    return Blocking(
        job.shape, methods, rows, _LONG_STAGE, vectors, slicing=slicing, always_masks=not light
    )


def working_memory(job: Job, formula: Formula, blocking: Blocking) -> int:
    """Bytes for both sides as the kernel reads them, and for what it writes besides the result."""
    numbers_per_point = 0
    for method, width in zip(blocking.methods, widths_of(job, formula), strict=True):
        numbers_per_point += round_up(width, FEATURES_PER_TURN)
        if method is Method.EXPANDED:  # the centred points, their halves and three numbers
            numbers_per_point += width + expanded_width(width) + 3
    rows, columns = blocking.padded
    numbers = (rows + columns) * numbers_per_point
    if job.reduction.stores_matrix:
        written = dense_shape(job.shape)
        return 4 * (numbers + (0 if written == job.shape else math.prod(written)))
    vectors = max(2, blocking.vectors * blocking.vector_blocks)
    return 4 * (numbers + vectors * (columns + rows * blocking.parts))


def dense_shape(shape: tuple[int, int]) -> tuple[int, int]:
    """What the kernel writes.

    The copy engine trims edge tiles if rows are a multiple of 16 bytes and longer than a tile.
    """
    return max(shape[0], TILE_COLUMNS), round_up(max(shape[1], TILE_COLUMNS + 1), 4)
