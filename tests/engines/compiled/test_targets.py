"""Code for every target, from the one generator. Only this machine's can run here."""

import re

import numpy as np
import pytest
import scipy.sparse

import gramian as gm
from gramian._core.options import overridden
from gramian._engines.host.compiled import jit
from gramian._engines.host.compiled.indexed import add_products
from gramian._engines.host.compiled.ir import Pointer
from gramian._engines.host.compiled.registers import Registers
from gramian._engines.host.compiled.stencils import Groups, Stencil
from tests.engines.compiled.targets import TARGETS

WIDEST = {"AVX-512": r"%zmm", "AVX2": r"%ymm", "SSE": r"%xmm", "NEON": r"\.(4s|2d)\b"}
FUSED = {"AVX-512": "vfmadd", "AVX2": "vfmadd", "SSE": "mulp", "NEON": "fmla"}


class EveryFunction(gm.Radial):
    def profile(self, r2, xp):
        waves = xp.sin(r2) * xp.tanh(r2) + xp.expm1(r2) ** 1.7
        return xp.where(r2 < 1, waves, xp.logaddexp(xp.log(r2), xp.sign(r2)))


def named_functions(assembly):
    """A call goes to an address in the frame, unless it names its function or loads that name."""
    patterns = (
        r"\b(?:callq|bl)[ \t]+([\w.]+)",
        r"(?:movabsq\s+\$|_nc:)([A-Za-z_]\w+)",
        r"\b(_[a-z]\w+)@GOT",
    )
    names = {name for pattern in patterns for name in re.findall(pattern, assembly)}
    return {name for name in names if not re.match(r"__(real|[xyz]mm)|__chkstk", name)}


class Written(Exception):
    pass


def modules_for(target, dtype, monkeypatch):
    """What each kind of job asks to have compiled. Nothing is run."""
    modules = {}

    class Unbuilt:
        addresses = {"rows": 1, "columns": 1, "tile": 1}  # noqa: RUF012

        def __init__(self, write, *arguments):
            modules.setdefault((write, arguments), None)

        def run(self, frame):
            raise Written

    monkeypatch.setattr(jit, "host", lambda: target)
    monkeypatch.setattr(jit, "compiled", Unbuilt)
    x, kernel = np.ones((9, 64), dtype), gm.RBF(gamma=1)
    matrix = kernel.lazy(x, backend="compiled")
    box = np.zeros((1, 2)), np.ones((1, 2))
    sparse = scipy.sparse.eye_array(9, 10**5, dtype=dtype)
    with overridden(approximation="grid"):
        near = kernel.lazy(x[:, :3], tolerance=1e-3)
    for job in (
        near.sum,
        lambda: Stencil(np.eye(4), True, target).spread(
            np.zeros((1, 4, 4)), np.ones(1), Groups(np.zeros((2, 1)), np.array([[0, 1]]), *box)
        ),
        lambda: add_products(np.zeros((1, 8)), np.eye(8), np.zeros((2, 1), int), np.eye(8), target),
        matrix.sum,
        matrix.logsumexp,
        lambda: matrix.topk(2),
        lambda: (EveryFunction() + gm.Chi2())(x, backend="compiled"),
        lambda: kernel(sparse, backend="compiled"),
    ):
        with pytest.raises(Written):
            job()
    return [write(*arguments) for write, arguments in modules]


@pytest.mark.parametrize(
    ("name", "dtype"),  # each instruction set with both dtypes, and each system with one
    [*zip(TARGETS, ["f4", "f8", "f8", "f4", "f4", "f4", "f8"], strict=True), ("SSE", "f8")],
)
def test_code_uses_the_widest_registers_and_calls_no_library(
    name, dtype, monkeypatch, compilations
):
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = TARGETS[name]
    assert name.startswith(target.instruction_set)
    machine = jit.machine_for(target)
    text = "\n".join(
        machine.emit_assembly(llvm.parse_assembly(str(module)))
        for module in modules_for(target, dtype, monkeypatch)
    )
    assert re.search(WIDEST[target.instruction_set], text)
    assert FUSED[target.instruction_set] in text
    assert not named_functions(text)
    module = Registers.of(target, np.dtype(dtype)).module()
    with module.function("run") as (_, (address,)):
        place = Pointer(address, "double")
        place.store(place.load().intrinsic("exp") + 1)
    assert named_functions(machine.emit_assembly(llvm.parse_assembly(str(module))))


def test_lanes_follow_the_features_and_not_the_name():
    narrowed = TARGETS["AVX-512"]._replace(features="+avx2,-avx512f,+avx512fp16")
    assert Registers.of(narrowed, np.dtype("f4")).lanes == 8
    assert Registers.of(TARGETS["AVX-512"], np.dtype("f4")).lanes == 16
