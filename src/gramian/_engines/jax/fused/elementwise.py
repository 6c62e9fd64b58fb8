"""Traces an elementwise function of tiles into a program that a fused kernel can run.

Whatever does not depend on a tile is left to XLA, which has every operation, and reaches the
kernel as a few scalars. Runs of multiplications by such scalars collapse into one, because each
instruction left in the tile is paid for once per pair of points.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Literal

from gramian._arrays.libraries import FLOAT32, Array
from gramian._engines.jax.fused.substitutes import substitute

_BOOL = np.dtype(bool)
_POOR_IF_APPROXIMATE = frozenset({"sin", "cos", "tanh"})
_NATIVE = _POOR_IF_APPROXIMATE | {
    *("add", "sub", "mul", "div", "max", "min", "clamp", "abs", "sqrt", "rsqrt", "exp2", "log"),
    *("eq", "ne", "lt", "le", "gt", "ge", "and", "or", "xor", "select_n"),
}
_CALLS = frozenset({"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2"})


@dataclass(eq=False)
class _Node:
    """A tile or a constant if `primitive` is None, and otherwise one result of an operation."""

    shape: tuple[int, ...]
    dtype: np.dtype
    varies: bool = False  # from one pair of points to the next
    primitive: Any = None
    arguments: tuple["_Node", ...] = ()
    params: dict[str, Any] = field(default_factory=dict)
    result: int = 0
    constant: Any = None

    def evaluate(self, values: Sequence[Array]) -> Array:
        if self.primitive is None:
            return self.constant
        results = self.primitive.bind(*values, **self.params)
        return results[self.result] if self.primitive.multiple_results else results

    def factored(self) -> tuple["_Node", "_Node | None"]:
        if self.varies and self.primitive is lax.mul_p and not self.arguments[1].varies:
            return self.arguments[0], self.arguments[1]
        return self, None


class _Graph:
    """Builds nodes, once each, from traced functions."""

    def __init__(self) -> None:
        self._known: dict[Any, _Node] = {}

    def call(self, function: Callable, arguments: Sequence[_Node]) -> list[_Node]:
        shapes = [jax.ShapeDtypeStruct(node.shape, node.dtype) for node in arguments]
        return self._inline(jax.make_jaxpr(function)(*shapes), arguments)

    def _inline(self, closed: Any, arguments: Sequence[_Node]) -> list[_Node]:
        jaxpr = getattr(closed, "jaxpr", closed)
        nodes = dict(zip(jaxpr.invars, arguments, strict=True))
        for var, value in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
            nodes[var] = self._constant(id(value), value, var.aval)

        def read(var: Any) -> _Node:
            if not isinstance(var, Literal):
                return nodes[var]
            aval: Any = var.aval
            value = np.asarray(var.val, aval.dtype)
            return self._constant((value.dtype, value.shape, value.tobytes()), value, aval)

        for equation in jaxpr.eqns:
            results = self._apply(equation, [read(var) for var in equation.invars])
            nodes.update(zip(equation.outvars, results, strict=True))
        return [read(var) for var in jaxpr.outvars]

    def _constant(self, key: Any, value: Any, aval: Any) -> _Node:
        return self._known.setdefault(key, _Node(aval.shape, aval.dtype, constant=value))

    def _apply(self, equation: Any, arguments: list[_Node]) -> list[_Node]:
        primitive, params = equation.primitive, equation.params
        if primitive.name in _CALLS:
            return self._inline(params.get("call_jaxpr") or params["jaxpr"], arguments)
        varies = any(node.varies for node in arguments)
        if varies:
            if primitive is lax.mul_p:
                arguments = sorted(arguments, key=lambda node: not node.varies)
            rewritten = self._rewrite(primitive, params, arguments)
            if rewritten is not None:
                return rewritten
        return [
            self._known.setdefault(
                (primitive, tuple(arguments), tuple(params.items()), i),
                _Node(
                    var.aval.shape, var.aval.dtype, varies, primitive, tuple(arguments), params, i
                ),
            )
            for i, var in enumerate(equation.outvars)
        ]

    def _rewrite(self, primitive: Any, params: dict, arguments: list[_Node]) -> list[_Node] | None:
        if primitive is lax.reduce_sum_p and not params["axes"]:
            return arguments  # what reverse mode leaves of a broadcast inside shard_map
        by_scalar = len(arguments) == 2 and not arguments[1].varies
        if primitive is lax.div_p and by_scalar and arguments[0].dtype == FLOAT32:
            return self.call(lambda tile, divisor: tile * (1 / divisor), arguments)
        base, factor = arguments[0].factored()
        if primitive is lax.mul_p and by_scalar and factor is not None:
            return self.call(lambda tile, a, b: tile * (a * b), [base, factor, arguments[1]])
        replacement = substitute(primitive.name, params, [node.dtype for node in arguments])
        return None if replacement is None else self.call(replacement, arguments)


def _in_order(roots: Sequence[_Node], inside: Callable[[_Node], bool]) -> list[_Node]:
    """The nodes that `roots` need, each after its arguments, entering only those `inside`."""
    seen: dict[_Node, None] = {}

    def visit(node: _Node) -> None:
        if node not in seen:
            for argument in node.arguments if inside(node) else ():
                visit(argument)
            seen[node] = None

    for root in roots:
        visit(root)
    return list(seen)


def _evaluate(roots: Sequence[_Node], given: dict[_Node, Array]) -> list[Array]:
    values = dict(given)
    for node in _in_order(roots, lambda node: node not in given):
        if node not in given:
            values[node] = node.evaluate([values[argument] for argument in node.arguments])
    return [values[root] for root in roots]


class Program:
    """`function` maps a list of `count` tiles to a list of tiles. It may close over tracers.

    With `defer_factors`, result i is short of `factors()[i]`, which the caller applies later.
    """

    def __init__(
        self,
        function: Callable[[list[Array]], Sequence[Array]],
        count: int,
        defer_factors: bool = False,
    ) -> None:
        self._tiles = [_Node((), FLOAT32, varies=True) for _ in range(count)]
        results = _Graph().call(
            lambda *tiles: [jnp.asarray(tile, FLOAT32) for tile in function(list(tiles))],
            self._tiles,
        )
        pairs = [node.factored() if defer_factors else (node, None) for node in results]
        self._results = [base for base, _ in pairs]
        self._factors = [factor for _, factor in pairs]
        needed = _in_order(self._results, lambda node: node.varies)
        self._steps = [node for node in needed if node.varies and node.primitive is not None]
        self._scalars = [node for node in needed if not node.varies]

    def __len__(self) -> int:
        return len(self._results)

    @property
    def obstacle(self) -> str | None:
        return next(self._obstacles(), None)

    def _obstacles(self) -> Iterator[str]:
        if any(node.shape for node in self._steps + self._scalars):
            yield "the profile works on more than one number for each pair of points"
        for node in self._steps:
            name = node.primitive.name
            if name not in _NATIVE or (name == "select_n" and len(node.arguments) > 3):
                yield f"the profile uses {name}, which the fused kernels lack"
            for dtype in {node.dtype, *(a.dtype for a in node.arguments)} - {FLOAT32, _BOOL}:
                yield f"the profile computes in {dtype}, and only float32 fuses"

    @property
    def may_approximate(self) -> bool:
        """Whether the hardware's fast versions of its functions are accurate to float32."""
        return not any(node.primitive.name in _POOR_IF_APPROXIMATE for node in self._steps)

    def scalars(self) -> list[Array]:
        """Outside the kernel: the float32 numbers that it needs."""
        return [jnp.asarray(value).astype(FLOAT32) for value in _evaluate(self._scalars, {})]

    def factors(self) -> list[Array]:
        return [1.0 if node is None else _evaluate([node], {})[0] for node in self._factors]

    def __call__(self, tiles: Sequence[Array], scalars: Sequence[Array]) -> list[Array]:
        """Inside the kernel: the results for these tiles."""
        given = dict(zip(self._tiles, tiles, strict=True))
        for node, scalar in zip(self._scalars, scalars, strict=True):
            if isinstance(node.constant, np.ndarray):  # an immediate needs no register
                scalar = np.float32(node.constant)
            spread = jnp.full(tiles[0].shape, scalar, FLOAT32)
            given[node] = spread != 0 if node.dtype == _BOOL else spread
        return _evaluate(self._results, given)
