"""Any formula of two points: the user's class, and what it becomes once the widths are known."""

from typing import Any, ClassVar

import numpy as np

from gramian._arrays.libraries import Array, Namespace, join
from gramian._core.pairs import rewrites
from gramian._core.pairs.binding import Binding, Setting
from gramian._core.pairs.derivable import derivable
from gramian._core.pairs.evaluation import evaluated
from gramian._core.pairs.program import Program
from gramian._core.pairs.tracing import bound
from gramian._core.pairs.zeros import filled_in
from gramian._core.pieces import forget_facts
from gramian._core.statistics import COORDINATES, Pairs, Statistic
from gramian._kernels.base import Kernel
from gramian._kernels.families import Elementary
from gramian._kernels.parameters import check_number


class Pairwise(Elementary):
    """k(x, y) = pair(x, y), for any formula of two points.

    Subclasses define `pair(self, x, y, xp)`, and annotated fields for any parameters. They say
    `symmetric = True` if k(x, y) = k(y, x).

    >>> class Pull(gm.Pairwise):
    ...     def pair(self, x, y, xp):  # y holds a place and a mass
    ...         return y[2] * (y[:2] - x)
    >>> Pull().lazy([[0.0, 0.0]], [[1.0, 0.0, 5.0], [0.0, 1.0, 7.0]]).sum(axis=1)
    array([[5., 7.]])
    """

    symmetric: ClassVar[bool] = False

    _reads_columns = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        forget_facts(cls, Pairwise, "pair", ["symmetric"])

    def pair(self, x: Array, y: Array, xp: Namespace, /) -> Array:
        """A number or a vector, from two 1-D points, using only operators and functions of `xp`."""
        raise TypeError(f"{type(self).__name__} must define pair(self, x, y, xp)")

    @property
    def _is_symmetric(self) -> bool:
        return bool(self.symmetric)

    def _validate(self) -> None:
        for name, value in self._settings(static=False).items():
            flat = value.reshape(-1) if getattr(value, "ndim", 0) > 1 else value
            check_number(flat, f"{type(self).__name__}'s {name}", positive=False, per_feature=True)

    def _statistic(self) -> Statistic:
        return COORDINATES

    def _bound(self, setting: Setting) -> Kernel:
        return Written.of(self, bound(self, type(self).pair, setting, self._is_symmetric))


class Written(Elementary):
    """A program as a term. Its parameters are those of `source`, in their order."""

    source: Any
    _given: Binding

    _static = frozenset({"_given"})
    _reads_columns = True

    @classmethod
    def of(cls, source: Any, binding: Binding) -> "Written":
        return cls._unflatten({"source": source}, (("_given", binding),))

    @property
    def _binding(self) -> Binding:
        return self._given

    def profile(self, pairs: Pairs, xp: Namespace, /) -> Array:
        program = self._program(pairs)
        pieces = self._evaluated(program, pairs, xp)
        return join(pieces, 0, xp) if program.is_vector else pieces[0]

    def _split(self, pairs: Pairs, xp: Namespace) -> list[Array]:
        """Its value, the log of its size, and its sign unless that is always +1."""
        program = rewrites.split(self._program(pairs), self._binding.sums, self._binding.dtype)
        return self._evaluated(program, pairs, xp)

    def _program(self, pairs: Pairs) -> Program:
        may_be_derived = pairs.may_be_derived and not isinstance(pairs.x, np.ndarray)
        return filled_in(self._binding.program) if may_be_derived else self._binding.program

    def _evaluated(self, program: Program, pairs: Pairs, xp: Namespace) -> list[Array]:
        if xp is not np and pairs.may_be_derived:
            program = derivable(program, masked=pairs.counted is not None)
        return evaluated(program, pairs, self._leaves(), xp)

    @property
    def _is_symmetric(self) -> bool:
        return self._binding.is_symmetric

    @property
    def _positive(self) -> bool:
        program, sums, dtype, *_ = self._binding
        return not program.is_vector and len(rewrites.split(program, sums, dtype).pieces) == 2

    @property
    def _sums(self) -> tuple[Statistic, ...]:
        return tuple(part.statistic for part in self._binding.sums)

    def _statistic(self) -> Statistic:
        return COORDINATES

    def _bound(self, setting: Setting) -> Kernel:
        return self

    def _swapped(self) -> "Written":
        return self.of(
            self.source, self._binding._replace(program=self._binding.program.transposed())
        )

    def __repr__(self) -> str:
        return repr(self.source)
