"""Kernels in long double, from direct differences, with how far a right result may be off.

The built-in ones share no code with the library. A user's kernel is its own profile.
"""

import functools
from typing import Any

import numpy as np

from gramian._bench import user_code
from gramian._bench.cases import POLYNOMIAL_DEGREE, Problem, is_users
from gramian._bench.errors import JobError
from gramian._core.formula import Formula, Use, evaluated, reads_columns
from gramian._core.pairs.binding import Setting
from gramian._matrix.formulas import vector_length

TOLERANCE = {"float32": 1e-5, "float64": 1e-13}
WIDE = np.finfo(np.longdouble)
# Each method takes long double rows that broadcast, and gives one value for each pair.
Pair = tuple[np.ndarray, np.ndarray]


def exact_kernel(problem: Problem) -> "Decaying":
    if is_users(problem.kernel):
        return (Paired if reads_columns(user_code.kernel(problem.kernel)) else Profiled)(problem)
    return Polynomial(problem) if problem.kernel in POLYNOMIAL_DEGREE else Decaying(problem)


class Decaying:
    """RBF, Matérn or the Laplacian."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.lengthscale = np.longdouble(problem.lengthscale)
        self.tolerance = TOLERANCE[problem.dtype]
        # The features in which gradients are checked.
        self.features = np.arange(problem.d)

    def entries(self, x: np.ndarray, y: np.ndarray) -> Pair:
        """Values, and the scale of each one's error."""
        values = np.exp(self.logs(x, y))
        return values, np.ones_like(values)

    def terms(self, x: np.ndarray, y: np.ndarray) -> Pair:
        """Values, and what each adds to the scale of a sum's error."""
        values = np.exp(self.logs(x, y))
        return values, self._share(values)

    def logs(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self._logs_and_rates(x - y)[0]

    def slopes(self, x: np.ndarray, y: np.ndarray) -> Pair:
        """Gradients in x, and what each adds to the scale of a sum's error."""
        difference = x - y
        logs, rates = self._logs_and_rates(difference)
        values = np.exp(logs)
        direction = np.sign(difference) if self.problem.kernel == "laplacian" else difference
        slopes = -(values * rates)[:, None] * direction
        return slopes, self._share(values)[:, None] / self.lengthscale

    def _share(self, values: np.ndarray) -> np.ndarray:
        info, sizes = np.finfo(self.problem.dtype), np.abs(values)
        # Entries at the underflow floor may be dropped: that costs each at most tiny / eps.
        floor = info.tiny / info.eps / (10 * self.tolerance)
        return sizes * (1 + np.abs(np.log(np.maximum(sizes, info.tiny)))) + floor

    def _logs_and_rates(self, difference: np.ndarray) -> tuple[np.ndarray, Any]:
        """log k, and c with ∂k/∂x = −c k (x − y), or −c k sign(x − y) for the Laplacian."""
        kernel, unit = self.problem.kernel, 1 / self.lengthscale**2
        if kernel == "laplacian":
            gamma = 1 / (self.lengthscale * np.sqrt(np.longdouble(self.problem.d)))
            return -gamma * np.abs(difference).sum(axis=1), gamma
        r2 = np.einsum("ij,ij->i", difference, difference) * unit
        if kernel == "rbf":
            return -r2 / 2, unit
        if kernel == "matern12":
            s = np.sqrt(r2)
            return -s, unit / np.where(s > 0, s, np.inf)
        if kernel == "matern32":
            s = np.sqrt(3 * r2)
            return np.log1p(s) - s, 3 * unit / (1 + s)
        s = np.sqrt(5 * r2)
        return np.log1p(s + s * s / 3) - s, 5 * unit * (1 + s) / (3 + 3 * s + s * s)


class Polynomial(Decaying):
    """Only its matrix is ever measured."""

    def entries(self, x: np.ndarray, y: np.ndarray) -> Pair:
        degree, gamma = POLYNOMIAL_DEGREE[self.problem.kernel], self.problem.gamma
        # The promise for a dot product, carried through the power.
        scale = degree * (gamma * _norms(x, y) + 1) ** degree
        return (gamma * (x * y).sum(axis=1) + 1) ** degree, scale


class Profiled(Decaying):
    """A user's kernel. It may also be off by what the promise for a statistic does to a profile."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.kernel = user_code.kernel(problem.kernel)
        self.uses = self.kernel._uses()
        for use in self.uses:
            use.features(problem.d)
        # Each costs four passes over the points.
        self.features = np.unique([0, problem.d // 2, problem.d - 1])

    def entries(self, x: np.ndarray, y: np.ndarray) -> Pair:
        values, slack = self._with_slack(x, y)
        diagonal = np.sqrt(np.abs(self._values(x, x) * self._values(y, y)))
        scales = np.abs(values), diagonal, slack / self.tolerance, self._share(0 * values)
        return values, functools.reduce(np.fmax, scales)

    def terms(self, x: np.ndarray, y: np.ndarray) -> Pair:
        values, slack = self._with_slack(x, y)
        return values, np.fmax(self._share(values), slack / (10 * self.tolerance))

    def logs(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        statistics = [self._statistic(use, x, y)[0] for use in self.uses]
        values = self._combined(statistics)
        if (values < 0).any():
            raise JobError("skipped", "logsumexp needs a kernel that is never negative")
        # `log_profile` is under test too, so it is trusted only where the profile underflows.
        formula = Formula(self.kernel).term_by_term(self.kernel)
        given = formula.logs([statistic.astype(np.float64) for statistic in statistics], np)
        return np.where(values > np.finfo(np.float64).tiny, np.log(values), given)

    def slopes(self, x: np.ndarray, y: np.ndarray) -> Pair:
        """By central differences. What two step sizes disagree on is allowed on top."""
        step = np.longdouble(2) ** np.round(np.log2(self.lengthscale * np.cbrt(WIDE.eps)))
        shifts = step * (self.features[:, None] == np.arange(self.problem.d))

        def differences(steps: int) -> np.ndarray:
            rises = [self._values(x + h, y) - self._values(x - h, y) for h in steps * shifts]
            return np.stack(rises, axis=1) / (2 * steps * step)

        near, far, shares = differences(1), differences(2), self.terms(x, y)[1][:, None]
        doubt = np.abs(near - far) + WIDE.eps * shares / step
        scale = shares / self.lengthscale + self._share(near) + doubt / (10 * self.tolerance)
        return (4 * near - far) / 3, scale

    def _values(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self._combined([self._statistic(use, x, y)[0] for use in self.uses])

    def _with_slack(self, x: np.ndarray, y: np.ndarray) -> Pair:
        statistics, errors = zip(*(self._statistic(use, x, y) for use in self.uses), strict=True)
        values = self._combined(statistics)
        if not np.isfinite(values).all():
            raise JobError("failed", "the kernel's profile is not finite on this data")
        slack = np.zeros_like(values)
        for index, error in enumerate(errors):
            before, own, after = statistics[:index], statistics[index], statistics[index + 1 :]
            up, down = (self._combined([*before, own + e, *after]) for e in (error, -error))
            slack += np.fmax(np.abs(up - values), np.abs(down - values))
        return values, slack

    def _statistic(self, use: Use, x: np.ndarray, y: np.ndarray) -> Pair:
        """Its values, and the error that the promise allows them."""
        statistic = use.statistic
        x, y = statistic.embed(x, np), statistic.embed(y, np)
        values = statistic.paired(x, y, np)
        return values, self.tolerance * (10 * values if statistic.is_distance else _norms(x, y))

    def _combined(self, statistics: Any) -> np.ndarray:
        return self.kernel._combine(self._each(statistics), np)

    def _each(self, statistics: Any) -> Any:
        for use, statistic in zip(self.uses, statistics, strict=True):
            try:
                values = evaluated(use.term, "profile", statistic, np)
            except TypeError:  # SciPy's special functions have no long double
                values = evaluated(use.term, "profile", statistic.astype(np.float64), np)
            if values.shape != statistic.shape:
                raise JobError("failed", f"profile turns shape {statistic.shape} to {values.shape}")
            yield values.astype(np.longdouble)


class Paired(Profiled):
    """With a `Pairwise`. It may also be off by what rounding the points again would do."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        bound = self.kernel._bound(Setting.of((problem.d, problem.d), np.dtype(problem.dtype)))
        if vector_length(bound):
            raise JobError("skipped", "the operations need a formula that gives a number")
        self.formula = Formula(bound)

    def logs(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        if np.isnan(logs := self._evaluated(self.formula.logs, x, y)).any():
            raise JobError("skipped", "logsumexp needs a kernel that is never negative")
        return logs

    def _values(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self._evaluated(self.formula.values, x, y)

    @np.errstate(all="ignore")
    def _evaluated(self, view: Any, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        each = self.formula.statistics
        return view([s.paired(s.embed(x, np), s.embed(y, np), np) for s in each], np)

    def _with_slack(self, x: np.ndarray, y: np.ndarray) -> Pair:
        if not np.isfinite(values := self._values(x, y)).all():
            raise JobError("failed", "the kernel's formula is not finite on this data")
        signs = np.random.default_rng(0).choice([-1, 1], (4, 2, self.problem.d))
        moved = (self._values(x * a, y * b) for a, b in 1 + self.tolerance / 4 * signs)
        return values, functools.reduce(np.fmax, (np.abs(other - values) for other in moved))


def _norms(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.sqrt((x * x).sum(axis=1) * (y * y).sum(axis=1))
