"""Where a statistic's tiles come from: sums in registers, sparse sums, or BLAS."""

import numpy as np

from gramian._arrays.libraries import is_sparse
from gramian._core.accuracy import sample_step
from gramian._core.job import Job
from gramian._engines.host.compiled.recipe import Form, Recipe, Sides, SidesForm
from gramian._engines.host.compiled.sources.base import Source
from gramian._engines.host.compiled.sources.coordinates import InSlots
from gramian._engines.host.compiled.sources.registers import InRegisters
from gramian._engines.host.compiled.sources.stored import Stored
from gramian._engines.host.numpy.choice import choose_tiler
from gramian._engines.host.schedule import Traits
from gramian._engines.interface import Obstacle

__all__ = ["InRegisters", "Source", "require_distinct_scores", "special_source", "usual_source"]


def usual_source(form: Form | SidesForm, traits: Traits, as_given: tuple[bool, bool]) -> Source:
    return InRegisters(form, traits, as_given) if isinstance(form, Form) else InSlots(form)


def require_distinct_scores(job: Job, recipe: Recipe) -> None:
    """Distances that underflow would all tie. The NumPy engine ranks them in float64."""
    statistic, side = recipe.formula.statistics[0], job.y
    if recipe.formula.ranks_by_distance:
        sample = side.data if is_sparse(side) else side
        reach = float(
            np.abs(sample[:: sample_step(max(1, len(sample)), 16)], dtype=float).max(initial=0)
        )
        if 0 < reach * float(np.max(statistic.scale)) < np.finfo(job.dtype).tiny ** 0.25:
            raise Obstacle(f"the points are too small, in lengthscales, to rank in {job.dtype}")


def special_source(job: Job, recipe: Recipe, index: int) -> Source | None:
    """For sparse or very long points. None if they are best summed in registers after all."""
    ingredient = recipe.ingredients[index]
    if isinstance(ingredient, Sides):
        return None
    ranks = job.reduction.ranks and recipe.formula.ranks_by_distance
    if ranks:  # the expansion's rounding must never decide an order or a tie
        job = job.with_options(formulation="cdist")
    source: Source | None = None
    if is_sparse(job.x) or is_sparse(job.y):
        from gramian._engines.host.compiled.sources.sparse import Sparse  # SciPy is slow to import

        source = Sparse.if_faster(job, recipe, index)
    if source is None and ingredient.features > ingredient.registers.most_features:
        source = Stored(job, choose_tiler(job, recipe.formula, index, 1 / ingredient.gain))
    if ranks and (source or is_sparse(job.x)) and job.options.backend is None:
        raise Obstacle("for such points it is faster to rank by products, and then again exactly")
    return source
