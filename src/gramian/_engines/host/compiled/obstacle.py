from gramian._core.formula import MOST_TERMS
from gramian._core.job import Job

_PAIRS_THAT_REPAY = 1 << 24  # for NumPy to take as long over a term as compiling it does


class Obstacle(Exception):
    """Why the compiled engine cannot, or should not, run a job."""


def require_worth_compiling(job: Job) -> None:
    is_small = job.shape[0] * job.shape[1] < _PAIRS_THAT_REPAY
    if is_small and job.options.backend is None and len(job.kernel._terms()) > MOST_TERMS:
        raise Obstacle("compiling so many terms would take longer than it saves")
