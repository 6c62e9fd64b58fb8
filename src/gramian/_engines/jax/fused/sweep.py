"""The one fused kernel: each block streams columns past its rows, and a reducer takes the tiles."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from gramian._arrays.libraries import FLOAT32, Array
from gramian._core.formula import Formula
from gramian._core.job import Job
from gramian._engines.jax.fused import fragments
from gramian._engines.jax.fused.blocking import Blocking, Method
from gramian._engines.jax.fused.elementwise import Program
from gramian._engines.jax.fused.fragments import Ref
from gramian._engines.jax.fused.measures import Measure, Operands, padded
from gramian._engines.jax.fused.requests import Visits
from gramian._engines.jax.fused.tiles import Block, Tile

_STAGES_IN_FLIGHT = 2


class Reducer:
    """What becomes of the tiles. `start`, `visit`, `tidy` and `store` run inside the kernel."""

    stores_tiles: ClassVar[bool] = False
    defers_factors: ClassVar[bool] = False  # see `Program`

    def __init__(self, job: Job, formula: Formula, blocking: Blocking) -> None:
        self.job, self.formula, self.blocking = job, formula, blocking
        self.measures = [Measure(job, formula, i, blocking) for i in range(len(blocking.methods))]
        self.program = Program(
            lambda tiles: self.view(
                [tile * each.factor for tile, each in zip(tiles, self.measures, strict=True)]
            ),
            len(self.measures),
            defer_factors=self.defers_factors,
        )

    def view(self, statistics: list[Array]) -> Sequence[Array]:
        return [self.formula.values(statistics, jnp)]

    def supply(self, operands: Operands) -> None:
        """Add what the kernel needs besides the points."""

    def output_shapes(self) -> list[tuple[int, ...]]:
        raise NotImplementedError

    def start(self, block: Block) -> Any:
        raise NotImplementedError

    def visit(self, tile: Tile, state: Any) -> Any:
        raise NotImplementedError

    def tidy(self, tile: Tile, state: Any) -> Any:
        """After each visit: what lean and careful tiles have in common."""
        return state

    def store(self, block: Block, state: Any) -> None:
        raise NotImplementedError

    def collect(self, outputs: Sequence[Array]) -> Any:
        """The result, from what the blocks stored."""
        raise NotImplementedError


def sweep(reducer: Reducer, visits: Visits | None = None) -> Any:
    job, blocking, operands = reducer.job, reducer.blocking, Operands()
    for measure in reducer.measures:
        measure.supply(operands)
    reducer.supply(operands)
    operands.scalars["program"] = reducer.program.scalars()
    scalars = [jnp.asarray(each, FLOAT32) for group in operands.scalars.values() for each in group]
    tables = {
        **operands.tables,
        **{f"rows {name}": half for name, half in operands.row_halves.items()},
        **operands.column_halves,
        **operands.vector_halves,
        "scalars": jnp.stack(scalars),
    }
    sides = zip(
        ("rows", "columns"), (operands.rows, operands.columns), blocking.padded, strict=True
    )
    for name, groups, size in sides:
        if groups:
            tables[name] = jnp.concat([padded(each, len(each), size) for each in groups.values()])
    if job.skipped_diagonal is not None:
        tables["diagonal"] = jnp.asarray(job.skipped_diagonal, jnp.int32).reshape(1)
    if visits is not None:
        tables["visits"], tables["counts"] = (jnp.asarray(a, jnp.int32) for a in visits[:2])

    kernel = _Kernel(reducer, operands, list(tables))
    return reducer.collect(kernel.launcher()(*tables.values()))


def _by_name(groups: dict[str, Any], member: Callable[[int], Any]) -> dict[str, list[Any]]:
    """Undoes the stacking of `groups` into one array, whose entry i is `member(i)`."""
    count = itertools.count()
    return {name: [member(next(count)) for _ in range(len(g))] for name, g in groups.items()}


@dataclass(frozen=True)
class _Kernel:
    reducer: Reducer
    operands: Operands  # for their names and shapes
    names: list[str]

    def launcher(self) -> Callable[..., Any]:
        reducer, blocking = self.reducer, self.reducer.blocking
        scratch: dict[str, Any] = {
            name: plgpu.SMEM(
                (blocking.rows, half.shape[1]),
                half.dtype,
                transforms=fragments.swizzled(half.shape[1]),
            )
            for name, half in self.operands.row_halves.items()
        }
        if scratch:
            scratch["barrier"] = plgpu.Barrier(num_arrivals=len(scratch))
        if reducer.stores_tiles:
            scratch["buffer"] = plgpu.SMEM((blocking.rows, blocking.columns), FLOAT32)

        def gramian_sweep(*refs: Ref, **shared: Ref) -> None:
            tables = dict(zip(self.names, refs, strict=False))
            self._walk(self._start_block(tables, refs[len(tables) :], shared))

        interpreted = reducer.job.options.fusion == "interpreted"
        return plgpu.kernel(
            gramian_sweep,
            out_type=tuple(jax.ShapeDtypeStruct(s, FLOAT32) for s in reducer.output_shapes()),
            scratch_types=scratch,
            grid=(blocking.row_blocks * blocking.parts * blocking.vector_blocks,),
            grid_names=("block",),
            compiler_params=plgpu.CompilerParams(approx_math=reducer.program.may_approximate),
            interpret=plgpu.InterpretGPUParams(detect_races=True) if interpreted else None,
        )

    def _start_block(self, tables: dict[str, Ref], outputs: Sequence[Ref], shared: dict) -> Block:
        reducer, operands, blocking = self.reducer, self.operands, self.reducer.blocking
        # Neighbouring blocks read the same columns, which then come from the cache.
        rest, index = _divmod(lax.axis_index("block"), blocking.row_blocks)
        vector_block, part = _divmod(rest, blocking.parts)
        span = pl.ds(index * blocking.rows, blocking.rows)
        for name in operands.row_halves:
            plgpu.copy_gmem_to_smem(
                tables[f"rows {name}"].at[span], shared[name], shared["barrier"]
            )
        block = Block(
            blocking,
            reducer.measures,
            reducer.program,
            index,
            part,
            vector_block,
            scalars=_by_name(operands.scalars, lambda i: tables["scalars"][i]),
            rows=_by_name(operands.rows, lambda i: fragments.load_rows(tables["rows"].at[i, span])),
            row_halves=shared,
            tables=tables,
            peaks={
                each.name: tables[f"{each.name} x peaks"][index]
                for each in reducer.measures
                if each.method is Method.EXPANDED
            },
            skipped_diagonal=tables["diagonal"][0] if "diagonal" in tables else None,
            outputs=outputs,
            buffer=shared.get("buffer"),
        )
        if operands.row_halves:
            plgpu.barrier_wait(shared["barrier"])
        return block

    def _route(self, block: Block) -> tuple[Array, Callable[[Array], Array]]:
        """How many stages the block visits, and which one at each step."""
        blocking = block.blocking
        if blocking.leaf is None:
            first = block.part * blocking.stages_per_part
            steps = jnp.minimum(blocking.stages_per_part, blocking.stages - first)
            return steps, lambda step: first + step
        row_leaf, _ = _divmod(block.first_row, blocking.leaf)
        per_leaf = blocking.leaf // blocking.columns

        def stage_at(step: Array) -> Array:
            visit, within = _divmod(step, per_leaf)
            return block.tables["visits"][row_leaf, visit] * per_leaf + within

        return block.tables["counts"][row_leaf] * per_leaf, stage_at

    def _walk(self, block: Block) -> None:
        operands, blocking, width = self.operands, block.blocking, block.blocking.columns
        steps, stage_at = self._route(block)
        specs = {}
        if operands.columns:
            height = block.tables["columns"].shape[0]
            specs["columns"] = plgpu.BlockSpec((height, width), lambda s: (0, stage_at(s)))
        for name, half in operands.column_halves.items():
            specs[name] = plgpu.BlockSpec(
                (width, half.shape[1]),
                lambda s: (stage_at(s), 0),
                transforms=fragments.swizzled(half.shape[1]),
            )
        for name in operands.vector_halves:
            specs[name] = plgpu.BlockSpec(
                (blocking.vectors, width),
                lambda s: (block.vector_block, stage_at(s)),
                transforms=fragments.swizzled(width),
            )

        def step(position: Sequence[Array], *rest: Any) -> Any:
            staged = dict(zip(specs, rest, strict=False))
            columns = _by_name(operands.columns, lambda i: staged["columns"].at[i])
            tile = Tile(block, position[0], stage_at(position[0]), columns, staged, width)
            state = self._visit(tile, rest[-1])
            plgpu.commit_smem()  # the copy engine must not refill this slot before all have read it
            return self.reducer.tidy(tile, state)

        state = plgpu.emit_pipeline(
            step,
            grid=(steps,),
            in_specs=list(specs.values()),
            max_concurrent_steps=_STAGES_IN_FLIGHT,
            init_carry=self.reducer.start(block),
        )(*(block.tables[name] for name in specs))
        self.reducer.store(block, state)

    def _visit(self, tile: Tile, state: Any) -> Any:
        """Nearly every tile takes the lean path; edges, the diagonal and close pairs do not."""
        reducer, block, columns = self.reducer, tile.block, tile.block.blocking.shape[1]
        mirrored = reducer.stores_tiles and reducer.job.symmetric
        doubts, products = [], {}
        if not reducer.stores_tiles and columns < block.blocking.padded[1]:
            doubts.append(tile.first_column + tile.width > columns)
        if block.skipped_diagonal is not None:
            doubts.append(tile.crosses_diagonal(block.skipped_diagonal))
        for measure in block.measures:
            if measure.method is Method.EXPANDED:
                products[measure.name], doubtful = tile.expand(measure, mirrored)
                doubts.append(doubtful)
            elif measure.statistic.is_distance:
                doubts.append(block.scalars[f"{measure.name} cap"][1] != 0)
        lean = functools.partial(reducer.visit, replace(tile, products=products))
        if not doubts:
            return lean(state)
        careful = functools.partial(reducer.visit, replace(tile, careful=True))
        if block.blocking.always_masks:
            return careful(state)
        return lax.cond(functools.reduce(operator.or_, doubts), careful, lean, state)


def _divmod(number: Array, divisor: int) -> tuple[Array, Array]:
    return lax.div(number, jnp.int32(divisor)), lax.rem(number, jnp.int32(divisor))
