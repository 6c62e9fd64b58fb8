"""A polynomial trend Qβ with a flat prior on β, which is universal kriging.

With Y for the targets, all that it changes follows from A⁻¹[Y, Q]. Q is orthonormal on the old
points, and Y has had its least-squares fit taken off, so nothing large cancels later.
"""

import math
from typing import Any, NamedTuple

from gramian._arrays.libraries import FLOAT64, Array, device_of, frozen, known, matmul, namespace_of
from gramian._arrays.placement import Workspace
from gramian._methods.gaussian.model import Model

_DEGREES = None, "constant", "linear"
_DEPENDENT = 1e-10  # of a feature's spread: less is left when the earlier ones are taken off


class Trend(NamedTuple):
    """The prior's mean, as far as it is known before any solve: mean + Q(x) fitted."""

    mean: Array  # one number, or one for each target
    origin: Array  # a row, of the features that the trend is linear in
    to_basis: Array  # (p, p): Q(x) = [1, x − origin] to_basis
    fitted: Array  # (p, t)

    def basis(self, points: Array) -> Array:
        monomials = _monomials(points, self.origin, self.to_basis.shape[0])
        return matmul(monomials, self.to_basis, namespace_of(points))

    def constant(self, rows: int) -> Array:
        """−2 log p(y) less the deviance. The prior is flat in the coefficients of [1, x]."""
        xp, scales = namespace_of(self.to_basis), self.to_basis
        volume = -2 * xp.sum(xp.log(xp.abs(xp.linalg.diagonal(scales))))
        return (rows - scales.shape[0]) * math.log(2 * math.pi) + volume


def detrended(model: Model, name: Any, mean: Array) -> tuple[Model, Trend]:
    """No result depends on the choice of Q or on what is taken off Y, so both are constants."""
    if not isinstance(name, str | None) or name not in _DEGREES:
        raise ValueError(f"trend must be None, 'constant' or 'linear', got {name!r}")
    if name is None:
        none = model.basis[:0, :]
        return model, Trend(mean, none, none, model.targets[:0, :])
    xp, (rows, features) = namespace_of(model.targets), model.matrix.x.shape
    points = Workspace(model.targets, FLOAT64).array(model.matrix.x)
    origin = frozen(points[:1, : features * (name == "linear")])
    monomials = frozen(_monomials(points, origin, 1 + origin.shape[1]))
    is_spanned = rows >= monomials.shape[1]
    if is_spanned:
        upper = xp.linalg.qr(monomials)[1]
        sizes = xp.max(xp.abs(upper), axis=0)
        is_spanned = xp.all(xp.abs(xp.linalg.diagonal(upper)) > _DEPENDENT * sizes)
    if known(is_spanned) is False:
        raise ValueError(
            f"trend='linear' needs more rows than features, and no feature that is constant or a "
            f"mixture of the others, but X of shape {(rows, features)} is not so; drop such "
            "features, or use trend='constant'"
        )
    to_basis = xp.where(is_spanned, xp.linalg.inv(upper), math.nan)
    fitted = matmul(matmul(monomials, to_basis, xp).T, frozen(model.targets), xp)
    trend = Trend(mean, origin, to_basis, fitted)
    basis = trend.basis(points)
    return model._replace(targets=model.targets - matmul(basis, fitted, xp), basis=basis), trend


def _monomials(points: Array, origin: Array, count: int) -> Array:
    xp = namespace_of(points)
    ones = xp.ones_like(points[:, :1])
    return xp.concat([ones, points[:, : count - 1] - origin], axis=1) if count else ones[:, :0]


class Regression(NamedTuple):
    """Generalised least squares. With LLᵀ = QᵀA⁻¹Q, the p last columns carry β's uncertainty."""

    weights: Array  # (n, t + p): A⁻¹ [Y − Qβ, −QL⁻ᵀ]
    coefficients: Array  # (p, t + p): [β, L⁻ᵀ]

    @classmethod
    def of(cls, basis: Array, solved: Array) -> "Regression":
        """`solved` is A⁻¹[Y, Q]."""
        xp, count = namespace_of(solved), solved.shape[1] - basis.shape[1]
        if not basis.shape[1]:
            return cls(solved, solved[:0, :])
        inner, by_basis = matmul(basis.T, solved, xp), solved[:, count:]
        whiten = xp.linalg.inv(xp.linalg.cholesky((inner[:, count:] + inner[:, count:].T) / 2))
        best = matmul(whiten.T, matmul(whiten, inner[:, :count], xp), xp)
        coefficients = xp.concat([best, whiten.T], axis=1)
        plain = xp.concat([solved[:, :count], xp.zeros_like(by_basis)], axis=1)
        return cls(plain - matmul(by_basis, coefficients, xp), coefficients)

    @property
    def targets(self) -> int:
        """How many there are."""
        return self.weights.shape[1] - self.coefficients.shape[0]

    def misfit(self, targets: Array) -> Array:
        """The deviance for each target, less log det A."""
        xp, count = namespace_of(self.weights), self.targets
        squares = xp.sum(targets * self.weights[:, :count]) / count
        if not self.coefficients.shape[0]:
            return squares
        return squares - 2 * xp.sum(xp.log(xp.linalg.diagonal(self.coefficients[:, count:])))

    def balanced(self) -> "Regression":
        """With each target's columns over √t. The misfit's slope in A is then −weights weightsᵀ."""
        xp, like, count = namespace_of(self.weights), self.weights, self.targets
        if count == 1:
            return self
        shares = [count**-0.5] * count + [1.0] * self.coefficients.shape[0]
        row = xp.asarray([shares], dtype=like.dtype, device=device_of(like))
        return Regression(self.weights * row, self.coefficients * row)

    def by_columns(self) -> Array:
        """The misfit's slope in [Y, Q]."""
        xp, (weights, coefficients) = namespace_of(self.weights), self.balanced()
        by_targets = self.weights[:, : self.targets] / self.targets
        return 2 * xp.concat([by_targets, -matmul(weights, coefficients.T, xp)], axis=1)
