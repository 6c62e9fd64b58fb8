"""Why a deviance could not be worked out."""

import numpy as np

from gramian._arrays.inputs import require_finite, require_nonnegative
from gramian._arrays.memory import format_bytes
from gramian._arrays.moving import to_host
from gramian._features.definiteness import indefiniteness
from gramian._methods.gaussian.evidence import MOST_PASSES, Evidence
from gramian._methods.gaussian.model import Model
from gramian._methods.solve import ConvergenceError, SolveInfo
from gramian._methods.solver.causes import cause_in_repeats, cause_of_singularity
from gramian._methods.solver.strategy import Strategy
from gramian._methods.solver.tolerance import remedy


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


def failure(model: Model, evidence: Evidence, strategy: Strategy) -> Exception:
    matrix, knob, rtol = model.matrix, strategy.knob, strategy.rtol
    if not evidence.is_regular or indefiniteness(matrix):
        return singular(model, knob)
    info = SolveInfo(int(evidence.iterations), float(evidence.residual))
    short = f"the log-determinant's probes stall, or need over {MOST_PASSES:,} passes over K"
    if not info.residual <= rtol:
        reached = f"a relative residual of {info.residual:.2g}, not {rtol:g},"
        short = f"the solve reached {reached} in {info.iterations} iterations"
    needed = format_bytes(8 * matrix.shape[0] ** 2)
    advice = f"raise {knob}, or the preconditioner's rank (and max_memory); K itself takes {needed}"
    advice = cause_in_repeats(matrix, knob, float(to_host(model.noise).min())) or advice
    message = f"{short}: {advice}{remedy(matrix)}"
    return ConvergenceError(message, evidence.weights[:, 0], info)
