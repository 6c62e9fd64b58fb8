import math

import numpy as np
import pytest

from gramian._core.expression import CONSTANT, INPUT, Unrecordable, record

FLOAT64 = np.dtype(np.float64)


def recorded(function):
    return record(lambda inputs: function(*inputs), 1, FLOAT64)


def operations(function):
    return [n.operation for n in recorded(function).graph if n.operation not in (INPUT, CONSTANT)]


def test_numbers_are_not_part_of_the_graph():
    def family(a, b):
        return lambda x: np.exp(-a * x) + math.sqrt(b) * np.exp(-b * x)

    first, second = recorded(family(1.0, 1.0)), recorded(family(2.0, 9.0))
    assert first.graph == second.graph
    assert (first.constants, second.constants) == ((-1, -1, 1), (-2, -9, 3))


def test_multiples_fold_unless_the_factor_would_overflow():
    assert recorded(lambda x: -(3 * x) / 4).constants == (-0.75,)
    assert recorded(lambda x: 1e200 * (1e200 * x)).constants == (1e200, 1e200)


def test_repeated_work_is_shared_and_unused_work_dropped():
    assert operations(lambda x: (np.sin(x), np.sqrt(x) + np.sqrt(x))[1]) == [np.sqrt, np.add]


def test_an_update_in_place_reaches_every_name_of_the_array():
    def aliased(x):
        root = other = np.sqrt(x)
        root += 1
        return other

    assert operations(aliased) == [np.sqrt, np.add]


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x - x.max(), "reads its statistic's max"),
        (lambda x: np.cumsum(x), "uses cumsum"),
        (lambda x: x if x > 0 else -x, "looks at the values"),
        (lambda x: x + np.ones(3), "with an array"),
        (lambda x: np.add.reduce(x), "other than element by element"),
        (lambda x: np.astype(x, np.float32), "converts to float32"),
        (lambda x: [1, 2][x], "raises TypeError"),
    ],
)
def test_a_function_that_needs_real_arrays_says_why(function, reason):
    with pytest.raises(Unrecordable, match=reason):
        recorded(function)
