"""On a GPU

Inputs are on the device before the clock starts, and it stops when the device has finished.
"""

import functools

import gramian as gm
from benchmarks.races import against, race, solved
from benchmarks.races import problem as any_problem
from benchmarks.rows import WRONG, Row, faster, figure, within
from gramian._arrays.memory import format_bytes
from gramian._bench import data
from gramian._bench.measure import timing
from gramian._bench.runtimes import JaxRuntime
from gramian._bench.units import format_time

problem = functools.partial(any_problem, device="gpu")


def checks():
    """What the first use of each fast route adds to a process."""
    from gramian._engines.jax import trial

    for name, check in (
        ("fused kernels", trial.fused_obstacle),
        ("float16 products", trial.halves_obstacle),
    ):
        seconds, obstacle = timing.timed(lambda: check(JaxRuntime("gpu").device))
        title = f"The self-check of the {name}"
        yield (
            Row(title, detail=obstacle, verdict=WRONG)
            if obstacle
            else figure(title, seconds, format_time, most=3)
        )


def million():
    own = problem(1_000_000, 3, operation="product")
    with solved(own) as (run, check):
        error, limit = check(run())
        yield figure(f"{own}: error", error, "{:.0e}".format, most=limit)
        yield figure(str(own), timing.in_turns([run], [], 0, 5)[0].median, format_time, most=0.4)
    # Only small checks ran before, so the device's peak so far is this problem's.
    peak = JaxRuntime("gpu").device_bytes()[1]
    yield figure(f"{own}: memory", peak, format_bytes, 1e9, "inputs and compiling included")


def keops():
    for n, d, r, dtype, factor in (
        (262_144, 3, 1, "float32", 1.3),
        (262_144, 16, 1, "float32", 4.5),
        (262_144, 64, 1, "float32", 12),
        (65_536, 784, 1, "float32", 15),
        (262_144, 3, 16, "float32", 2),
        (262_144, 64, 16, "float32", 9),
        (131_072, 3, 1, "float64", 1),
        (131_072, 64, 1, "float64", 2),
    ):
        yield against(problem(n, d, dtype, "product", r=r), ["keops"], faster(factor))


def formula():
    for d, factor in ((3, 2), (64, 1.5), (784, 3)):
        yield against(problem(32_768, d), ["jax-highest"], faster(factor))


def write():
    import jax

    runtime, outer_sum = JaxRuntime("gpu"), jax.jit(lambda u, v: u[:, None] + v)
    for d in (3, 16, 64):
        own = problem(32_768, d)
        u, v = map(runtime.put, data.inputs_for(own)[2:])
        with solved(own) as (ours, check):
            peers = {"writing a matrix": lambda: runtime.wait(outer_sum(u, v))}
            yield race(str(own), ours, peers, within(1.4), check, rival=False)


def torch():
    for d in (3, 64):
        yield against(problem(262_144, d, operation="product"), ["torch"], faster(4))


def gradient():
    for d in (3, 64):
        own, product = (problem(262_144, d, operation=name) for name in ("gradient", "product"))
        with solved(own) as (ours, check), solved(product) as (forward, _):
            yield race(str(own), ours, {"`K @ v` alone": forward}, within(4), check, rival=False)


def autograd():
    for d in (3, 32):
        own = problem(131_072, d, operation="gradient")
        yield against(own, ["keops"], faster(1), engine="torch", title=f"{own}, on tensors")


def first_calls():
    import jax

    for own in (problem(10_007, 5), problem(50_021, 100, operation="product")):
        with solved(own) as (run, _):
            yield figure(f"The first {own}", timing.timed(run)[0], format_time, most=5)
    # Direct differences fused with a row sum would keep XLA's autotuner busy for minutes.
    own, runtime = problem(16_383, 3), JaxRuntime("gpu")
    x, y = map(runtime.put, data.inputs_for(own)[:2])
    sums = jax.jit(lambda x, y: gm.RBF(lengthscale=own.lengthscale)(x, y).sum(1))
    seconds = timing.timed(lambda: runtime.wait(sums(x, y)))[0]
    yield figure(f"The caller's first row sums of an {own}", seconds, format_time, most=5)
