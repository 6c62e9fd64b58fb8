"""The chain rule outside the loops: back through embeddings, and from scales to parameters."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gramian._core.embeddings import Chain, Circle, Columns, Embedding, Sphere
from gramian._core.formula import Expression
from gramian._core.slots import with_leaves
from gramian._core.stack import by_member
from gramian._engines.interface import Obstacle

_STEP = 2.0**-40


def rates_of(kernel: Expression, place: int) -> list[tuple[Any, Any]]:
    """How fast each term's scale and period change, feature by feature, with one leaf.

    By a complex step: nothing is subtracted, so every digit is right.
    """
    leaf = np.asarray(kernel._leaves()[place])
    step = np.where(leaf == 0, 1, abs(leaf)) * _STEP
    moved = leaf + 1j * step

    def rate(number: Any) -> Any:
        return np.imag(number).reshape(-1, *leaf.shape) / step if np.iscomplexobj(number) else 0.0

    rates = []
    for term in with_leaves(kernel, {place: moved})._terms():
        is_ours = term._statistic.__module__.partition(".")[0] == "gramian"
        if not is_ours and any(own is moved for own in term._leaves()):
            raise Obstacle(f"{type(term).__name__} has parameters and a statistic of its own")
        statistic = term._statistic()
        rates.append((rate(statistic.scale), rate(getattr(statistic.embedding, "period", 0))))
    return rates


def stages_of(embedding: Embedding | None) -> list[Any]:
    if type(embedding) is Chain:
        return stages_of(embedding.first) + stages_of(embedding.second)
    if embedding is not None and type(embedding) not in _PULLBACKS:
        raise Obstacle(f"the embedding {type(embedding).__name__} has no gradient in NumPy")
    return [] if embedding is None else [embedding]


def pulled_back(stages: list[Any], points: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """The gradient in the points, from that in their embedding."""
    if not stages:
        return gradient
    first, *rest = stages
    points = points if type(first) is Columns else np.asarray(points, np.float64)
    if rest:
        gradient = pulled_back(rest, first(points, np), gradient)
    return _PULLBACKS[type(first)](first, points, gradient)


def by_period(
    stages: list[Any], sides: list[tuple[np.ndarray, np.ndarray]], members: int
) -> np.ndarray:
    """For each feature of a final `Circle`, from both sides' points and embedded gradients."""
    *selections, circle = stages
    total, origin = np.zeros(1), None
    for points, gradient in sides:
        for columns in selections:
            points = columns(points, np)
        points = np.asarray(points, np.float64)
        # A change of period turns all points together, which no distance sees, and stretches them
        # about any origin. One near each member's data keeps large times from cancelling.
        turns = by_member(_round_circle(circle, points, gradient), members, np)
        points = by_member(points, members, np)
        origin = points[:, :1] if origin is None else origin
        total = total + np.sum(turns * (origin - points), axis=(0, 1))
    return total / circle.period


def _round_circle(circle: Circle, points: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    (sine, versine), (a, b) = (np.split(both, 2, axis=1) for both in (circle(points, np), gradient))
    return (a * (1 - versine) + b * sine) * (2 * math.pi / circle.period)


def _on_sphere(sphere: Sphere, points: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    units = sphere(points, np)
    norms, along = (np.sum(units * other, axis=1, keepdims=True) for other in (points, gradient))
    return (gradient - along * units) / np.where(norms == 0, 1, norms)


def _scattered(columns: Columns, points: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    whole = np.zeros(points.shape)
    whole[:, columns.index(points.shape[1])] = gradient
    return whole


_PULLBACKS: dict[type, Callable[[Any, np.ndarray, np.ndarray], np.ndarray]] = {
    Circle: _round_circle,
    Sphere: _on_sphere,
    Columns: _scattered,
}
