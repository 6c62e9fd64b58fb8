"""Writes LLVM's textual IR: typed values with operators, variables, loops and branches.

A vector may be any number of lanes wide. LLVM splits it into the target's registers, which is how
the loops here are unrolled. The only fast-math flag is `contract`.
"""

import contextlib
import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

_ELEMENTS = {"float32": "float", "float64": "double", "int32": "i32", "int64": "i64"}
# With a frame pointer LLVM aligns the stack, so that no spilled vector straddles a cache line.
_ATTRIBUTES = 'nounwind "frame-pointer"="all"'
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
        return self.code.call(f"llvm.vector.reduce.or.{self.type.suffix}", Type("i1"), self)

    def all(self) -> "Value":
        return self.code.call(f"llvm.vector.reduce.and.{self.type.suffix}", Type("i1"), self)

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

    def increase(self, amount: Value) -> None:
        self.store(self.load(amount.type.lanes) + amount.to(self.element))


class Variable:
    """`value` may be assigned inside loops and branches, until the one that made it ends."""

    def __init__(self, value: Value) -> None:
        self.value = value


class Module:
    def __init__(self, register: tuple[int, str]) -> None:
        self.register = register  # a vector register's bits, and its name as an assembly operand
        self.declarations: dict[str, str] = {}
        self.functions: dict[str, list[str]] = {}

    @contextlib.contextmanager
    def function(self, name: str, indices: int = 0) -> Iterator[tuple["Code", list[Value]]]:
        """Defines void name(address, indices…)."""
        code = Code(self)
        arguments = [
            Value(code, ADDRESS if i == 0 else INDEX, f"%a{i}") for i in range(indices + 1)
        ]
        yield code, arguments
        header = f"define void @{name}({', '.join(map(str, arguments))}) {_ATTRIBUTES} {{"
        self.functions[name] = [header, *code.lines, "ret void", "}"]

    def __str__(self) -> str:
        return "\n".join(itertools.chain(self.declarations.values(), *self.functions.values()))


class Code:
    """The body of one function. It writes its own phi nodes, so no optimising pass has to run."""

    def __init__(self, module: Module) -> None:
        self.module, self.lines = module, ["entry:"]
        self._block, self._numbers = "entry", itertools.count()
        self._variables: list[Variable] = []

    def write(self, line: str) -> None:
        self.lines.append(line)

    def value(self, kind: Type, text: str) -> Value:
        result = self._fresh(kind)
        self.write(f"{result.name} = {text}")
        return result

    def like(self, item: Any, kind: Type) -> Value:
        """A value or a Python number, as `kind`."""
        if isinstance(item, Value):
            assert item.type.element == kind.element, (item.type, kind)
            return item.wide(kind.lanes)
        if kind.is_float:
            number = float(np.float32(item)) if kind.bits == 32 else float(item)
            text = f"0x{struct.pack('>d', number).hex()}"
        else:
            text = str(int(item))
        return Value(self, kind, f"splat ({kind.element} {text})" if kind.lanes else text)

    def alike(self, *items: Any) -> list[Value]:
        """All in the type of the widest value among them."""
        kind = max((i.type for i in items if isinstance(i, Value)), key=lambda kind: kind.lanes)
        return [self.like(item, kind) for item in items]

    def lane_numbers(self, kind: Type) -> Value:
        listed = ", ".join(f"{kind.element} {lane}" for lane in range(kind.lanes))
        return Value(self, kind, f"<{listed}>")

    def first_lanes(self, count: Value, kind: Type) -> Value:
        """The mask, for values of `kind`, of the lanes before `count`."""
        numbers = self.lane_numbers(Type(f"i{kind.bits}", kind.lanes))
        return numbers < count.at_most(kind.lanes).to(numbers.type.element)

    def table(self, name: str, element: str, numbers: Sequence[int]) -> Pointer:
        listed = ", ".join(f"{element} {number}" for number in numbers)
        text = f"@{name} = private constant [{len(numbers)} x {element}] [{listed}]"
        self.module.declarations[name] = text
        return Pointer(Value(self, ADDRESS, f"@{name}"), element)

    def call(self, function: str | Value, result: Type, *arguments: Value) -> Value:
        """An intrinsic by its name, or the function at an address."""
        if isinstance(function, str):
            kinds = ", ".join(str(argument.type) for argument in arguments)
            self.module.declarations[function] = f"declare {result} @{function}({kinds})"
        name = f"@{function}" if isinstance(function, str) else function.name
        text = f"call {result} {name}({', '.join(map(str, arguments))})"
        if result.element != "void":
            return self.value(result, text)
        self.write(text)
        return Value(self, result, "")

    def variable(self, initial: Any, kind: Type | None = None) -> Variable:
        self._variables.append(Variable(initial if kind is None else self.like(initial, kind)))
        return self._variables[-1]

    @contextlib.contextmanager
    def branch(self, condition: Value, rarely: bool = False) -> Iterator[None]:
        """Runs its body only if `condition` holds."""
        before, skipped = self._block, [variable.value for variable in self._variables]
        body, after = self._label(), self._label()
        weights = ', !prof !{!"branch_weights", i32 1, i32 1000}' * rarely
        self.write(f"br {condition}, label %{body}, label %{after}{weights}")
        self._begin(body)
        yield
        del self._variables[len(skipped) :]
        last = self._jump(after)
        for variable, old in zip(self._variables, skipped, strict=True):
            if variable.value is not old:
                sources = f"[{old.name}, %{before}], [{variable.value.name}, %{last}]"
                variable.value = self.value(old.type, f"phi {old.type} {sources}")

    @contextlib.contextmanager
    def repeat(self, again: Callable[[], Value]) -> Iterator[None]:
        """Runs its body once, and then for as long as `again` holds."""
        body, after = self._label(), self._label()
        before, top = self._jump(body), len(self.lines)
        initial = [variable.value for variable in self._variables]
        carried = [self._fresh(value.type) for value in initial]
        for variable, value in zip(self._variables, carried, strict=True):
            variable.value = value
        yield
        self.write(f"br {again()}, label %{body}, label %{after}")
        del self._variables[len(initial) :]
        for variable, first, phi in zip(self._variables, initial, carried, strict=True):
            if variable.value is phi:
                # Unchanged, so this is a copy, which keeps no register alive round the loop.
                sources, variable.value = f"[{first.name}, %{before}], [{first.name},", first
            else:
                sources = f"[{first.name}, %{before}], [{variable.value.name},"
            self.lines.insert(top, f"{phi.name} = phi {phi.type} {sources} %{self._block}]")
        self._begin(after)

    @contextlib.contextmanager
    def loop(
        self, start: Any, stop: Any, step: Any = 1, never_empty: bool = False
    ) -> Iterator[Value]:
        """for i in range(start, stop, step), with a positive step."""
        first = self.like(start, INDEX)
        with contextlib.nullcontext() if never_empty else self.branch(first < stop):
            counter = self.variable(first)
            with self.repeat(lambda: counter.value < stop):
                index = counter.value
                yield index
                counter.value = index + step
            self._variables = [other for other in self._variables if other is not counter]

    @contextlib.contextmanager
    def each_bit(self, bits: Value) -> Iterator[Value]:
        """A loop over the places of an index's set bits, lowest first."""
        with self.branch(bits != 0):
            left = self.variable(bits)
            with self.repeat(lambda: left.value != 0):
                yield left.value.trailing_zeros()
                left.value &= left.value - 1

    def _fresh(self, kind: Type) -> Value:
        return Value(self, kind, f"%v{next(self._numbers)}")

    def _label(self) -> str:
        return f"b{next(self._numbers)}"

    def _begin(self, label: str) -> None:
        self.write(f"{label}:")
        self._block = label

    def _jump(self, label: str) -> str:
        """Falls through to a new block, and returns the name of the one that ended."""
        ended = self._block
        self.write(f"br label %{label}")
        self._begin(label)
        return ended
