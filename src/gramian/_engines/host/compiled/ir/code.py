"""Modules and functions, with their variables, loops and branches."""

import contextlib
import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from gramian._engines.host.compiled.ir.values import ADDRESS, INDEX, Pointer, Type, Value

# With a frame pointer LLVM aligns the stack, so that no spilled vector straddles a cache line.
_ATTRIBUTES = 'nounwind "frame-pointer"="all"'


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
