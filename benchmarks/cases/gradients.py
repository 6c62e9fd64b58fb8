"""Gradients

A gradient is the value of `sum(u * (K @ v))`, with its derivatives in X, Y and the lengthscale.
"""

from benchmarks.races import against, problem, race, solved
from benchmarks.rows import faster, within


def tensors():
    for d in (3, 32):
        own = problem(2048, d, operation="gradient")
        title = f"{own}, on tensors"
        yield against(own, ["torch"], faster(1), engine="torch", title=title)
        yield against(own, ["keops"], faster(10), engine="torch", title=title, headline=d == 3)


def jax_arrays():
    for d in (3, 32):
        own = problem(4096, d, operation="gradient")
        yield against(own, ["jax-highest"], faster(1), engine="jax", title=f"{own}, on JAX arrays")


def over_the_product():
    for d in (3, 32):
        own, product = (problem(4096, d, operation=name) for name in ("gradient", "product"))
        with (
            solved(own, engine="torch") as (ours, check),
            solved(product, engine="torch") as (forward, _),
        ):
            peers = {"`K @ v` alone": forward}
            yield race(f"{own}, on tensors", ours, peers, within(4), check, rival=False)
