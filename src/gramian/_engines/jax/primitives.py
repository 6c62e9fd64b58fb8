"""All that gramian needs of JAX beyond its documented interface.

Only `jax.interpreters` registers a primitive's rules.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Zero, zeros_like_aval = ad.Zero, ad.zeros_like_aval
is_undefined_primal, instantiate_zeros = ad.is_undefined_primal, ad.instantiate_zeros
lowering_of = mlir.lower_fun
# Leaves a caller's trace. `ensure_compile_time_eval` would change how our own programs are traced.
outside_traces = jax.core.eval_context

Rule = Callable[..., Any]


def primitive(
    name: str,
    *,
    apply: Rule,
    types: Rule,
    batched: Rule,
    lowered: Rule,
    lowered_on_cpu: Rule | None = None,
    jvp: Rule | None = None,
    transposed: Rule | None = None,
) -> Primitive:
    """It has a list of results."""
    made = Primitive(f"gramian_{name}")
    made.multiple_results = True
    made.def_impl(apply)
    made.def_abstract_eval(types)
    batching.primitive_batchers[made] = batched
    mlir.register_lowering(made, lowered)
    if lowered_on_cpu:
        mlir.register_lowering(made, lowered_on_cpu, platform="cpu")
    if jvp and transposed:
        ad.primitive_jvps[made], ad.primitive_transposes[made] = jvp, transposed
    return made
