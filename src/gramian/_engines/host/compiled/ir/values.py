"""Typed values with operators, and pointers. Each operation writes its instruction."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from gramian._engines.host.compiled.ir.code import Code

_ELEMENTS = {"float32": "float", "float64": "double", "int32": "i32", "int64": "i64"}
_FLOAT_BITS = {"float": 32, "double": 64}


class Type(NamedTuple):
    element: str
    lanes: int = 0  # 0 for a scalar

    @classmethod
    def of(cls, dtype: np.dtype, lanes: int = 0) -> "Type":
        return cls(_ELEMENTS[dtype.name], lanes)

    def __str__(self) -> str:
        return f"<{self.lanes} x {self.element}>" if self.lanes else self.element

    @property
    def is_float(self) -> bool:
        return self.element in _FLOAT_BITS

    @property
    def bits(self) -> int:
        return _FLOAT_BITS.get(self.element) or int(self.element[1:])

    @property
    def suffix(self) -> str:
        """As it stands in the name of an intrinsic."""
        return f"v{self.lanes}" * bool(self.lanes) + f"{'f' if self.is_float else 'i'}{self.bits}"


INDEX, DOUBLE, ADDRESS = Type("i64"), Type("double"), Type("ptr")


def _operator(on_floats: str, on_integers: str, swapped: bool = False) -> Callable[..., "Value"]:
    def apply(self: "Value", other: Any) -> "Value":
        a, b = self.code.alike(other, self) if swapped else self.code.alike(self, other)
        name = on_floats if a.type.is_float else on_integers
        kind = Type("i1", a.type.lanes) if "cmp" in name else a.type
        return self.code.value(kind, f"{name} {a}, {b.name}")

    return apply


class Value:
    """Integers are signed, except that `>>` shifts zeros in. Only `!=` holds for NaN."""

    def __init__(self, code: "Code", kind: Type, name: str) -> None:
        self.code, self.type, self.name = code, kind, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a value is not known until the code runs; use Code.branch")

    __add__ = __radd__ = _operator("fadd contract", "add")
    __mul__ = __rmul__ = _operator("fmul contract", "mul")
    __sub__, __rsub__ = _operator("fsub contract", "sub"), _operator("fsub contract", "sub", True)
    __truediv__, __rtruediv__ = _operator("fdiv", ""), _operator("fdiv", "", True)
    __floordiv__ = _operator("", "sdiv")
    __and__, __or__, __xor__ = _operator("", "and"), _operator("", "or"), _operator("", "xor")
    __lshift__, __rshift__ = _operator("", "shl"), _operator("", "lshr")
    __lt__, __le__ = _operator("fcmp olt", "icmp slt"), _operator("fcmp ole", "icmp sle")
    __gt__, __ge__ = _operator("fcmp ogt", "icmp sgt"), _operator("fcmp oge", "icmp sge")
    __eq__, __ne__ = _operator("fcmp oeq", "icmp eq"), _operator("fcmp une", "icmp ne")  # type: ignore[assignment]

    def __neg__(self) -> "Value":
        return self.code.value(self.type, f"fneg {self}") if self.type.is_float else 0 - self

    def __invert__(self) -> "Value":
        return self ^ -1

    def __abs__(self) -> "Value":
        return self.intrinsic("fabs")

    def intrinsic(self, name: str, *others: Any) -> "Value":
        arguments = self.code.alike(self, *others)
        kind = arguments[0].type
        return self.code.call(f"llvm.{name}.{kind.suffix}", kind, *arguments)

    def select(self, chosen: Any, other: Any) -> "Value":
        a, b = self.code.alike(chosen, other)
        a, b = (value.wide(self.type.lanes) for value in (a, b))
        return self.code.value(a.type, f"select {self}, {a}, {b}, !unpredictable !{{}}")

    def at_most(self, limit: Any) -> "Value":
        """NaN stays NaN, and a limit of NaN is none: that is one instruction on x86."""
        return (self > limit).select(limit, self)

    def at_least(self, limit: Any) -> "Value":
        return (self < limit).select(limit, self)

    def wide(self, lanes: int) -> "Value":
        """A scalar in every lane."""
        if self.type.lanes or not lanes:
            return self
        one = Type(self.type.element, 1)
        return self.code.value(one, f"insertelement {one} poison, {self}, i32 0").pick([0] * lanes)

    def pick(self, lanes: Sequence[int], second: "Value | None" = None) -> "Value":
        """The listed lanes, numbered on through `second`."""
        listed = ", ".join(f"i32 {lane}" for lane in lanes)
        sources = f"{self}, {self if second is None else second}"
        text = f"shufflevector {sources}, <{len(lanes)} x i32> <{listed}>"
        return self.code.value(Type(self.type.element, len(lanes)), text)

    def lane(self, index: Any) -> "Value":
        place = self.code.like(index, INDEX)
        return self.code.value(Type(self.type.element), f"extractelement {self}, {place}")

    def with_lane(self, index: "Value", value: "Value") -> "Value":
        return self.code.value(self.type, f"insertelement {self}, {value}, {index}")

    def in_step(self) -> "Value":
        """The same value, once all its registers are ready.

        Short of registers, LLVM would finish one register's chain of instructions before it began
        the next, and the processor would wait on each. An empty assembly statement prevents that.
        """
        code, (bits, constraint) = self.code, self.code.module.register
        lanes = bits // self.type.bits
        if not constraint or self.type.lanes not in (2 * lanes, 4 * lanes):
            return self
        parts = [self.pick(range(at, at + lanes)) for at in range(0, self.type.lanes, lanes)]
        kind = Type(f"{{{', '.join(str(part.type) for part in parts)}}}")
        ties = ",".join([f"={constraint}"] * len(parts) + [str(i) for i in range(len(parts))])
        tied = code.value(
            kind, f'call {kind} asm "", "{ties}"({", ".join(map(str, parts))}) memory(none)'
        )
        return joined(
            [code.value(p.type, f"extractvalue {tied}, {i}") for i, p in enumerate(parts)]
        )

    def folded(self, merge: Callable[["Value", "Value"], "Value"], lanes: int = 0) -> "Value":
        """Halves merged with each other, down to `lanes` or to a scalar."""
        value = self
        while (width := value.type.lanes) > max(lanes, 1):
            value = merge(value.pick(range(width // 2)), value.pick(range(width // 2, width)))
        return value if lanes else value.lane(0)

    def sum(self, lanes: int = 0) -> "Value":
        return self.folded(Value.__add__, lanes)

    def lane_bits(self) -> "Value":
        """A mask as an index, with lane 0 in its lowest bit."""
        packed = self.cast("bitcast", Type(f"i{self.type.lanes}"))
        return packed if packed.type == INDEX else packed.cast("zext", INDEX)

    def trailing_zeros(self) -> "Value":
        """Of an index that is not 0."""
        return self.code.call("llvm.cttz.i64", INDEX, self, self.code.like(1, Type("i1")))

    def any(self) -> "Value":
        name = f"llvm.vector.reduce.or.{self.type.suffix}"
        return self.code.call(name, Type("i1"), self) if self.type.lanes else self

    def cast(self, instruction: str, kind: Type) -> "Value":
        return self.code.value(kind, f"{instruction} {self} to {kind}")

    def to(self, element: str) -> "Value":
        """The same number in another element type. A mask becomes 0 or 1."""
        old, new = self.type, Type(element, self.type.lanes)
        if old == new:
            return self
        if old.is_float != new.is_float:
            return self.cast("fptosi" if old.is_float else "sitofp", new)
        if new.bits < old.bits:
            return self.cast("fptrunc" if old.is_float else "trunc", new)
        return self.cast("fpext" if old.is_float else "zext" if old.bits == 1 else "sext", new)

    def reinterpreted(self) -> "Value":
        """A float's bits as an integer, or the reverse."""
        bits = self.type.bits
        element = f"i{bits}" if self.type.is_float else {32: "float", 64: "double"}[bits]
        return self.cast("bitcast", Type(element, self.type.lanes))


def joined(parts: list[Value]) -> Value:
    """One vector from two, four, eight… equal ones."""
    while len(parts) > 1:
        both = range(2 * parts[0].type.lanes)
        parts = [a.pick(both, b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


class Pointer(NamedTuple):
    address: Value
    element: str

    def __add__(self, offset: Any) -> "Pointer":  # type: ignore[override]
        code = self.address.code
        text = f"getelementptr {self.element}, {self.address}, {code.like(offset, INDEX)}"
        return Pointer(code.value(ADDRESS, text), self.element)

    @property
    def is_given(self) -> Value:
        return self.address.code.value(Type("i1"), f"icmp ne {self.address}, null")

    def load(self, lanes: int = 0, only: Value | None = None) -> Value:
        """Lanes outside the mask `only` are 0, and their memory is not touched."""
        code, kind = self.address.code, Type(self.element, lanes)
        if only is None:
            return code.value(kind, f"load {kind}, {self.address}, align 1")
        arguments = self.address, code.like(1, Type("i32")), only, code.like(0, kind)
        return code.call(f"llvm.masked.load.{kind.suffix}.p0", kind, *arguments)

    def store(self, value: Any, only: Value | None = None) -> None:
        code = self.address.code
        value = value if isinstance(value, Value) else code.like(value, Type(self.element))
        assert value.type.element == self.element
        if only is None:
            code.write(f"store {value}, {self.address}, align 1")
        else:
            arguments = value, self.address, code.like(1, Type("i32")), only
            code.call(f"llvm.masked.store.{value.type.suffix}.p0", Type("void"), *arguments)

    def prefetch(self) -> None:
        """For reading, into every cache. No address is an error."""
        code = self.address.code
        how = (code.like(number, Type("i32")) for number in (0, 3, 1))
        code.call("llvm.prefetch.p0", Type("void"), self.address, *how)

    def increase(self, amount: Value) -> None:
        self.store(self.load(amount.type.lanes) + amount.to(self.element))
