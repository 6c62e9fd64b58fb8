import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import gramian
from gramian._engines.jax.operations import Operation

POINTS = np.float32([1, 2])


def operation(function, results=1):
    return Operation(function, [jax.typeof(POINTS[0])] * results, POINTS.dtype)


def test_only_one_module_reaches_into_jax():
    files = Path(gramian.__file__).parent.rglob("*.py")
    inner = re.compile(r"jax\.(interpreters|_src|core\.(?!Tracer|ShapedArray))")
    users = [path.parts[-2:] for path in files if inner.search(path.read_text("utf-8"))]
    assert users == [("jax", "operations.py")]


def test_every_kind_of_rule_is_still_found():
    tripled = operation(lambda x: [3 * x])
    both = jax.jit(jax.vmap(jax.value_and_grad(lambda x: tripled(x)[0])))(POINTS)
    np.testing.assert_array_equal(both, [[3, 6], [3, 3]])
    assert jax.linear_transpose(tripled, POINTS[0])([POINTS[1]]) == (6,)


def test_a_result_that_is_not_used_does_not_spoil_the_gradient():
    both = operation(lambda x, y: [x * y, jnp.sqrt(x - 1)], results=2)
    summed = jax.grad(lambda x: jax.vmap(both, (None, 0))(x, POINTS)[0].sum())
    assert jax.jit(summed)(POINTS[0]) == 3
