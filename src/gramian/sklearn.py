"""scikit-learn estimators that never store the kernel matrix. Importing this needs scikit-learn."""

import copy
import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    MultiOutputMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

import gramian
from gramian._arrays.inputs import require_no_times, require_unmasked
from gramian._arrays.integers import outgrows, require_unrounded
from gramian._arrays.libraries import FLOAT64
from gramian._arrays.moving import host_parameter, to_host
from gramian._core.options import with_device_found, with_device_named
from gramian._core.origins import less_origin, origin_for
from gramian._kernels.base import require_kernel
from gramian._kernels.parameters import whole_number
from gramian._matrix.pairwise_inputs import for_frames
from gramian._methods.gaussian.model import model_of
from gramian._methods.gaussian.search.learning import FEW_ROWS, Search, learnt
from gramian._methods.ridge import fit_ridge
from gramian._methods.sample_weights import checked_weights
from gramian._methods.solver.arguments import checked_diagonal
from gramian._methods.solver.tolerance import predictions

__all__ = ["GaussianProcessRegressor", "KernelRidge", "Nystroem"]

_PREFIX = "kernel__"
# Pickles of 0.1 hold the former.
_STORED_AS = {"_map": "map", "_n_features_out": "width", "_process": "process", "_units": "units"}
_FLOATS = [np.float64, np.float32]
_INTEGERS = [np.dtype(code) for code in np.typecodes["AllInteger"]]
# Engines convert integers in blocks, and keep their digits.
_INPUT: dict[str, Any] = {"accept_sparse": "csr", "dtype": _FLOATS + _INTEGERS}
_DENSE_INPUT: dict[str, Any] = {"dtype": [np.float64, *_INTEGERS]}


class _KernelEstimator(BaseEstimator):
    """Shows the parameters of an immutable kernel as `kernel__name`, for searches to set."""

    kernel: gramian.Kernel | None
    device: Any

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params = super().get_params(deep=deep)
        kernel = self.kernel
        if deep and isinstance(kernel, gramian.Kernel):
            params.update({_PREFIX + name: value for name, value in kernel._settings().items()})
        return params

    def set_params(self, **params: Any) -> Self:
        nested = [name for name in params if name.startswith(_PREFIX)]
        changes = {name.removeprefix(_PREFIX): params.pop(name) for name in nested}
        if changes:
            kernel = params.get("kernel", self.kernel)
            if not isinstance(kernel, gramian.Kernel):
                raise ValueError(
                    f"{nested[0]} needs a kernel to change, such as kernel=gramian.RBF(gamma=1), "
                    f"but kernel is {kernel!r}"
                )
            params["kernel"] = kernel.replace(**changes)
        return super().set_params(**params)

    def _checked_new(self, X: Any) -> Any:
        _require_numbers(X=X)
        checked = validate_data(self, X, reset=False, **_INPUT)
        require_unrounded(X, checked, "X")
        return checked

    def __sklearn_clone__(self) -> Self:
        # scikit-learn would copy the device, and a `jax.Device` can only be shared.
        placeless = copy.copy(self)
        placeless.device = None
        clone = super(_KernelEstimator, placeless).__sklearn_clone__()
        clone.device = self.device
        return clone

    def __getstate__(self) -> dict[str, Any]:
        state = with_device_named(super().__getstate__())
        return {_STORED_AS.get(name, name): value for name, value in state.items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        attributes = {stored: name for name, stored in _STORED_AS.items()}
        state = {attributes.get(name, name): value for name, value in state.items()}
        super().__setstate__(with_device_found(state))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class KernelRidge(MultiOutputMixin, RegressorMixin, _KernelEstimator):
    """Exact kernel ridge regression: (K + alpha I) `dual_coef_` = y, by `gramian.solve`.

    `kernel` is a gramian kernel, and `Linear()` if None. `alpha` is one number or one per target.
    `rtol` and `max_memory` go to `gramian.solve`, and `device` and `tolerance` to the kernel.
    """

    tolerance: float | None = None  # for pickles of 0.1

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        kernel: gramian.Kernel | None = None,
        rtol: float | None = None,
        max_memory: int | str | None = None,
        device: Any = None,
        tolerance: float | None = None,
    ) -> None:
        self.alpha = alpha
        self.kernel = kernel
        self.rtol = rtol
        self.max_memory = max_memory
        self.device = device
        self.tolerance = tolerance

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solves for `dual_coef_`; y has shape (n,) or (n, targets)."""
        kernel = gramian.Linear() if self.kernel is None else _for_frame(self.kernel, X)
        _require_numbers(X=X, y=y, sample_weight=sample_weight)
        checked, y = validate_data(
            self, X, y, multi_output=True, y_numeric=True, copy=True, **_INPUT
        )
        X = _with_all_digits(X, checked)
        y = check_array(y, ensure_2d=False, dtype=_FLOATS, input_name="y")
        targets = y.reshape(len(y), -1)
        alphas = _checked_alphas(self.alpha, targets.shape[1])
        weights = _checked_weights(sample_weight, len(y))
        coefficients = np.zeros(targets.shape, np.result_type(X.dtype, y.dtype))
        for alpha in np.unique(alphas):
            with np.errstate(all="ignore"):
                used = alpha / weights < np.inf  # the others have no say, and a coefficient of 0
            block = np.ix_(used, alphas == alpha)
            matrix = self._lazy(kernel, X if used.all() else X[used])
            solution, doubt = fit_ridge(matrix, targets[block], alpha, weights[used], self.rtol)
            if doubt:
                warnings.warn(f"KernelRidge {doubt}", ConvergenceWarning, stacklevel=2)
            coefficients = coefficients.astype(np.result_type(coefficients, solution), copy=False)
            coefficients[block] = solution
        self.kernel_, self.X_fit_, self.dual_coef_ = kernel, X, coefficients.reshape(y.shape)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """k(X, `X_fit_`) times `dual_coef_`."""
        check_is_fitted(self, "dual_coef_")
        cross = self._lazy(self.kernel_, self._checked_new(X), self.X_fit_)
        return predictions(cross, self.dual_coef_)

    def _lazy(self, kernel: gramian.Kernel, *sides: Any) -> gramian.KernelMatrix:
        return kernel.lazy(
            *sides, max_memory=self.max_memory, device=self.device, tolerance=self.tolerance
        )


class GaussianProcessRegressor(MultiOutputMixin, RegressorMixin, _KernelEstimator):
    """`gramian.GaussianProcess`, with the kernel's parameters and the noise fitted by likelihood.

    The search starts from `kernel` and `noise`, and from `restarts` more points in the data's own
    scales, by default a few. With no kernel it fits a multiple of `RBF`, the same in any units.
    `bounds` maps names of parameters, and "noise", to (low, high) or "fixed". A noise of 0, or one
    per row, is kept as it is. With `normalize_y` all of these describe the standardised targets.
    Steps are reported on standard error every ten seconds, or as `progress` says.
    """

    # For pickles that lack them.
    restarts: int | None = None
    trend: str | None = None
    bounds: Mapping[str, Any] | None = None

    def __init__(
        self,
        kernel: gramian.Kernel | None = None,
        *,
        noise: Any = 0.1,
        trend: str | None = None,
        normalize_y: bool = False,
        optimize: bool = True,
        bounds: Mapping[str, Any] | None = None,
        restarts: int | None = None,
        random_state: Any = None,
        max_memory: int | str | None = None,
        device: Any = None,
        progress: bool | None = None,
        tolerance: float | None = None,
    ) -> None:
        self.kernel = kernel
        self.noise = noise
        self.trend = trend
        self.normalize_y = normalize_y
        self.optimize = optimize
        self.bounds = bounds
        self.restarts = restarts
        self.random_state = random_state
        self.max_memory = max_memory
        self.device = device
        self.progress = progress
        self.tolerance = tolerance

    def fit(self, X: Any, y: Any) -> Self:
        """y has shape (n,), or (n, t) for targets that share the kernel and the noise."""
        is_given = self.kernel is not None
        kernel = 1.0 * gramian.RBF(lengthscale=1.0) if self.kernel is None else self.kernel
        kernel = _for_frame(kernel, X)._map(host_parameter)
        _require_numbers(X=X, y=y)
        checked, y = validate_data(self, X, y, multi_output=True, y_numeric=True, **_DENSE_INPUT)
        X = _with_all_digits(X, checked)
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y").reshape(len(X), -1)
        noise = np.array(to_host(checked_diagonal(self.noise, "noise", len(y))), np.float64)
        centre, spread = np.zeros(y.shape[1]), np.ones(y.shape[1])
        if self.normalize_y:
            y, centre, spread = _standardised(y, by_size=self.optimize and not is_given)
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        options = {name: getattr(self, name) for name in ("max_memory", "device", "tolerance")}
        options["progress"] = bool(self.progress) and len(y) > FEW_ROWS  # of solves and predictions
        origin = origin_for(kernel, X)
        moved = less_origin(None, X, origin)
        model, fit = model_of(kernel.lazy(moved, **options), noise, y, 0.0, X), None
        if self.optimize:
            restarts = None if self.restarts is None else whole_number(self.restarts, "restarts", 0)
            search = Search(
                self.trend, self.bounds, restarts, is_given, noise.ndim > 0, seed, self.progress
            )
            model, fit, doubts = learnt(model, search)
            for doubt in doubts:
                warnings.warn(f"GaussianProcessRegressor {doubt}", ConvergenceWarning, stacklevel=2)
        less_origin(model.matrix.kernel, X, origin)  # the fitted kernel says which digits count
        process = gramian.GaussianProcess._around(model, self.trend, seed, fit, origin)
        self.log_marginal_likelihood_value_ = float(process.log_likelihood())
        self.kernel_ = model.matrix.kernel
        self.noise_ = noise if noise.ndim else float(model.noise[0])
        self._process, self._units = process, (centre.squeeze()[()], spread.squeeze()[()])
        return self

    def predict(self, X: Any, return_std: bool = False, return_cov: bool = False) -> Any:
        """The posterior mean, and its standard deviation or covariance, which leave out the noise.

        As in scikit-learn, several targets give each of these a last axis.
        """
        if return_std and return_cov:
            raise ValueError("ask for return_std or return_cov, not both")
        X, (centre, spread) = self._checked_new(X), self._units
        found = self._process.predict(X, variance=return_std, covariance=return_cov)
        if return_std:
            return centre + spread * found[0], np.multiply.outer(np.sqrt(found[1]), spread)
        if return_cov:
            return centre + spread * found[0], np.multiply.outer(found[1], spread**2)
        return centre + spread * found

    def sample_y(self, X: Any, n_samples: int = 1, random_state: Any = 0) -> np.ndarray:
        """Draws from the posterior, with shape (len(X), n_samples), or (len(X), t, n_samples)."""
        X, count = self._checked_new(X), whole_number(n_samples, "n_samples", least=0)
        seed, (centre, spread) = check_random_state(random_state).randint(2**31 - 1), self._units
        return np.moveaxis(centre + spread * self._process.sample(X, count, seed=seed), 0, -1)

    def _checked_new(self, X: Any) -> Any:
        is_plain = type(X) is np.ndarray and X.dtype == np.float64 and X.size
        is_ready = "kernel_" in vars(self) and "feature_names_in_" not in vars(self)
        if is_plain and is_ready and X.shape[1:] == (self.n_features_in_,) and np.isfinite(X).all():
            return X  # scikit-learn takes longer to find that than one prediction does
        check_is_fitted(self, "kernel_")
        _require_numbers(X=X)
        return _with_all_digits(X, validate_data(self, X, reset=False, **_DENSE_INPUT))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        return tags


class Nystroem(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _KernelEstimator):
    """`gramian.Nystroem` as a transformer, with min(n_components, n_samples) columns.

    `kernel` is a gramian kernel, and `RBF(gamma=1 / n_features)` if None.
    """

    def __init__(
        self,
        kernel: gramian.Kernel | None = None,
        *,
        n_components: int = 100,
        random_state: Any = None,
        device: Any = None,
    ) -> None:
        self.kernel = kernel
        self.n_components = n_components
        self.random_state = random_state
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Picks `components_` from the rows of X."""
        self._fit(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Fits, and gives the features that were found on the way."""
        return self._fit(X)

    def _fit(self, X: Any) -> np.ndarray:
        rank = whole_number(self.n_components, "n_components", least=1)
        _require_numbers(X=X)
        given, X = X, _with_all_digits(X, validate_data(self, X, **_INPUT))
        default = gramian.RBF(gamma=1 / X.shape[1])
        kernel = default if self.kernel is None else _for_frame(self.kernel, given)
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        self._map, features = gramian.Nystroem._with_features(kernel, X, rank, seed, self.device)
        self._n_features_out = min(rank, X.shape[0])
        self.component_indices_ = self._map.pivots
        self.components_ = X[self._map.pivots]
        return features

    def transform(self, X: Any) -> np.ndarray:
        """The features of the rows of X."""
        check_is_fitted(self, "components_")
        return self._map(self._checked_new(X), device=self.device)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _require_numbers(**inputs: Any) -> None:
    """scikit-learn would read times as counts of some unit, and whatever lies under a mask."""
    for name, value in inputs.items():
        require_unmasked(value, name)
        require_no_times(value, name)


def _with_all_digits(given: Any, checked: Any) -> Any:
    """Validated points as floats, unless they are integers that those would round."""
    require_unrounded(given, checked, "X")
    is_ready = checked.dtype.kind == "f" or outgrows(checked, FLOAT64)
    return checked if is_ready else checked.astype(FLOAT64)


def _for_frame(kernel: gramian.Kernel, X: Any) -> gramian.Kernel:
    """With labelled parameters in the order of the columns, whose names validation drops."""
    require_kernel(kernel)
    return for_frames(kernel, X)


def _standardised(y: np.ndarray, by_size: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """With each column's centre and spread. That of a constant is 1, or `by_size` its own size."""
    centre, spread = y.mean(axis=0), y.std(axis=0)
    varies = spread > 4 * np.spacing(abs(centre))  # by more than rounding
    spread = np.where(varies, spread, np.where(by_size & (centre != 0), abs(centre), 1.0))
    return (y - centre) / spread * varies, centre, spread


def _checked_alphas(alpha: Any, targets: int) -> np.ndarray:
    alphas = np.atleast_1d(alpha)
    numeric = alphas.dtype.kind in "fiu" and alphas.shape in ((1,), (targets,))
    if not (numeric and np.all((alphas >= 0) & (alphas < np.inf))):
        raise ValueError(
            f"alpha must be one number or one for each of the {targets} target(s), "
            f"finite and not negative, got {alpha!r}"
        )
    return np.broadcast_to(alphas, targets)


def _checked_weights(sample_weight: Any, size: int) -> Any:
    if sample_weight is None or np.isscalar(sample_weight):
        sample_weight = np.full(size, 1.0 if sample_weight is None else sample_weight)
    weights = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    return checked_weights(weights, "sample_weight", size, 1, "give a row a weight")
