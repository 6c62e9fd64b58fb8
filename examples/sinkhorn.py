"""Optimal transport by Sinkhorn's iteration, at an ε so small that only logs hold its weights."""

import numpy as np

import gramian as gm


def sinkhorn(x, y, epsilon, iterations):
    """The entropic transport cost between two clouds of equal masses, for the cost ‖x − y‖²."""
    K = gm.RBF(gamma=1 / epsilon).lazy(x, y)
    log_a, log_b = -np.log(len(x)), -np.log(len(y))
    g = np.zeros(len(y))  # the potentials, in units of ε
    for _ in range(iterations):
        f = -K.logsumexp(axis=1, log_weights=g + log_b)
        g = -K.logsumexp(axis=0, log_weights=f + log_a)
    destinations = K.average(y, log_weights=g)  # where each point's mass goes, on average
    return epsilon * (f.mean() + g.mean()), destinations


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    x, y = rng.random((500, 2)), rng.random((600, 2)) + 0.4
    cost, destinations = sinkhorn(x, y, epsilon=2e-3, iterations=1500)
    print(f"transport cost {cost:.4f}; mean move {(destinations - x).mean(axis=0).round(2)}")
