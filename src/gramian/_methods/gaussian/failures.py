"""Why a deviance could not be worked out."""

import numpy as np

from gramian._arrays.inputs import require_finite, require_nonnegative
from gramian._arrays.moving import to_host
from gramian._features.definiteness import indefiniteness
from gramian._methods.gaussian.evidence import Evidence
from gramian._methods.gaussian.model import Model, Settings
from gramian._methods.solve import ConvergenceError, SolveInfo
from gramian._methods.solver.causes import cause_of_singularity
from gramian._methods.solver.tolerance import remedy

_NEGLIGIBLE_NOISE = 1e-10  # beside k(x, x)


def require_usable(model: Model, knob: str) -> None:
    """For arrays of other libraries, which are not checked on the way in."""
    points, noise, targets = map(to_host, model.arrays[:3])
    for name, array in {"X": points, knob: noise, "y less its mean": targets}.items():
        require_finite(array, name)
    require_nonnegative(noise, knob, "it is added to the diagonal of K")


def singular(model: Model, knob: str) -> np.linalg.LinAlgError:
    small = f"{knob}={to_host(model.noise).min():g} is too small"
    return np.linalg.LinAlgError(
        f"K + {knob} I is not positive definite to within rounding: "
        + cause_of_singularity(model.matrix, knob, small)
    )


def failure(model: Model, evidence: Evidence, settings: Settings) -> Exception:
    matrix, knob, rtol = model.matrix, settings.knob, settings.strategy.rtol
    is_bare = to_host(model.noise).min() <= _NEGLIGIBLE_NOISE * to_host(matrix.diagonal()).max()
    if not evidence.is_regular or indefiniteness(matrix):
        return singular(model, knob)
    info = SolveInfo(int(evidence.iterations), float(evidence.residual))
    short = "the log-determinant's probes did not converge"
    if not info.residual <= rtol:
        short = f"the solve reached a relative residual of {info.residual:.2g}, not {rtol:g},"
    advice = f"raise {knob}, or the preconditioner's rank (and max_memory)"
    if is_bare:
        advice = cause_of_singularity(matrix, knob, f"{knob} is too small")
    message = f"{short} in {info.iterations} iterations: {advice}{remedy(matrix)}"
    return ConvergenceError(message, evidence.weights[:, 0], info)
