"""What is known of the approximations before any of them is imported."""

from gramian._core.job import Job
from gramian._engines.threads import available_threads

METHODS = "grid", "tree"
EXACT, FASTER = "exact, since ", "that is faster at this size"
_FEWEST_ENTRIES_A_THREAD = 1 << 25


def is_small(job: Job) -> bool:
    options, (n, m) = job.options, job.shape
    fed = n * m // _FEWEST_ENTRIES_A_THREAD  # how many threads have that much to do
    return options.approximation == "auto" and (
        fed == 0 or fed < (options.threads or available_threads())
    )
