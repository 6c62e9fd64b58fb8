import re
from pathlib import Path

import jax
import numpy as np

import gramian
from gramian._engines.jax import primitives


def test_only_one_module_reaches_into_jax():
    files = Path(gramian.__file__).parent.rglob("*.py")
    inner = re.compile(r"jax\.(interpreters|_src|core\.(?!Tracer|ShapedArray))")
    users = [path.name for path in files if inner.search(path.read_text("utf-8"))]
    assert users == ["primitives.py"]


def test_every_kind_of_rule_is_still_found():
    def tripled(x):
        return [3 * x]

    made = primitives.primitive(
        "tripled",
        apply=tripled,
        types=lambda like: [like],
        batched=lambda arrays, axes: (made.bind(*arrays), axes),
        lowered=primitives.lowering_of(tripled),
        jvp=lambda arrays, tangents: (made.bind(*arrays), made.bind(*tangents)),
        transposed=lambda cotangents, _: made.bind(*cotangents),
    )
    both = jax.jit(jax.vmap(jax.value_and_grad(lambda x: made.bind(x)[0])))(np.float32([1, 2]))
    np.testing.assert_array_equal(both, [[3, 6], [3, 3]])
