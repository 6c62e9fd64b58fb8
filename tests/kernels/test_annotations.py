import typing
from collections.abc import Callable
from typing import Annotated, Any, Literal

import jax
import numpy as np
import pytest
from numpy.typing import ArrayLike, NDArray

from gramian._kernels.annotations import is_static

NAMES = {"typing": typing, "np": np, "jax": jax, "ArrayLike": ArrayLike, "NDArray": NDArray}
NAMES |= {"Annotated": Annotated, "Any": Any, "Literal": Literal, "Callable": Callable}
STATIC = [
    *("int", "str", "bool", "callable", "int | None", "typing.Optional[int]", "Literal['a', 1]"),
    *("Callable", "Callable[[float], float]", "typing.Callable", "tuple[int, ...]"),
    *("tuple[float, int]", "Annotated[int, 3]", "typing.Optional['int']", "'int'"),
]
TRACED = [
    *("float", "Any", "float | int", "int | np.ndarray", "typing.Optional[float]", "list[float]"),
    *("np.ndarray", "NDArray[np.int64]", "ArrayLike", "jax.Array", "int | jax.Array", "None"),
    *("typing.Union[int, float]", "ArrayLike | None", "jax.typing.ArrayLike"),
]


@pytest.mark.parametrize("text", STATIC + TRACED)
def test_an_annotation_means_the_same_as_a_string(text):
    assert is_static(text) == is_static(eval(text, NAMES)) == (text in STATIC)


def test_a_string_need_not_resolve():
    assert is_static("int | Missing")
    assert not is_static("Missing[3].what")
    assert not is_static("the width")
