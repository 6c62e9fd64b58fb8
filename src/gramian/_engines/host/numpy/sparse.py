"""Tiles of CSR points, in float64. Costs follow the stored entries, not the features."""

import math

import numpy as np
from scipy.sparse import csr_array

from gramian._arrays.csr import row_sums, with_data
from gramian._arrays.libraries import FLOAT64, Array, length, spans
from gramian._core.accuracy import expansion_error, sample_step
from gramian._engines.host.numpy.direct import direct_tiler
from gramian._engines.host.numpy.expansion import GuardedTiler
from gramian._engines.host.numpy.guard import repair_nanoseconds
from gramian._engines.host.numpy.tiler import Block, Target, Tiler
from gramian._engines.host.numpy.workspace import Workspace

_ROWS_AT_ONCE = 16
_CENTRE_SAMPLE = 16


def _keep_features(points: Array, features: np.ndarray) -> tuple[Array, np.ndarray]:
    """Points with only the sorted `features`, and which stored entries those were."""
    if points.shape[1] <= 2 * points.nnz:
        table = np.full(points.shape[1], -1)
        table[features] = np.arange(len(features))
        place = table[points.indices]
    else:
        place = np.searchsorted(features, points.indices)
    kept = np.concatenate([features, [-1]])[place] == points.indices
    starts = np.concatenate([[0], np.cumsum(kept)])[points.indptr]
    shape = points.shape[0], len(features)
    return csr_array((points.data[kept], place[kept], starts), shape), kept


def _by_feature(points: Array) -> tuple[np.ndarray | None, Array]:
    """As CSC, with only the features in use if there are too many to list them all."""
    if points.shape[1] <= 2 * points.nnz + 1024:
        return None, points.tocsc()
    used = np.unique(points.indices)
    return used, _keep_features(points, used)[0].tocsc()


def on_features_of(rows: Array, columns: tuple[np.ndarray | None, Array]) -> Array:
    """The rows, with their features numbered as `_by_feature` numbered those of the columns."""
    return rows if columns[0] is None else _keep_features(rows, columns[0])[0]


def _products(rows: Array, columns: tuple[np.ndarray | None, Array], out: np.ndarray) -> None:
    (on_features_of(rows, columns) @ columns[1].T).toarray(out=out)


def centre_of_filled_features(side: Array) -> tuple[np.ndarray, np.ndarray]:
    """The features that most points store, and their medians. Centring others would fill them."""
    rows = range(0, side.shape[0], sample_step(side.shape[0], _CENTRE_SAMPLE))
    stored = np.concatenate([np.arange(*side.indptr[row : row + 2]) for row in rows])
    features, counts = np.unique(side.indices[stored], return_counts=True)
    features = features[counts > 0.75 * len(rows)]
    if not len(features):
        return features, np.empty(0)
    return features, np.median(_keep_features(side[list(rows)], features)[0].toarray(), axis=0)


class SparseDotProducts(Tiler):
    formulation = "expansion"
    takes_sparse = True
    nanoseconds = 8.0

    def columns(self, points: Array) -> Block:
        return Block(points, _by_feature(points))

    def fill(self, rows: Block, columns: Block, out: np.ndarray, workspace: Workspace) -> float:
        dots = workspace.tile("wide", out.shape, FLOAT64)
        _products(rows.points, columns.operand, dots)
        np.multiply(dots, self.target.factor, out=out, casting="same_kind")
        return math.inf


class SparseExpansion(GuardedTiler):
    """Centred only in the `centre`'s features, since centring fills the zeros in."""

    takes_sparse = True
    nanoseconds = 8.0
    note = "sparse products"

    def __init__(self, target: Target, longest_row: int, centre: tuple[np.ndarray, ...]) -> None:
        self._centre, longest_row = centre, longest_row + len(centre[0])
        error = expansion_error(longest_row, FLOAT64, longest_row)
        super().__init__(target, FLOAT64, error, SparseDirect(target, longest_row))
        self._repair_cost = repair_nanoseconds(20 * longest_row, FLOAT64)

    def rows(self, points: Array) -> Block:
        weights, (features, medians), scaled = self.target.weights, self._centre, points
        if len(features):
            count = points.shape[0]
            parts = np.tile(medians, count), np.tile(features, count)
            scaled = points - csr_array(
                (*parts, len(features) * np.arange(count + 1)), points.shape
            )
        if weights is not None:
            scaled = with_data(scaled, scaled.data * weights[scaled.indices])
        norms = row_sums(scaled, scaled.data * scaled.data)
        return Block(points, scaled, norms, float(norms.max()))

    def columns(self, points: Array) -> Block:
        block = self.rows(points)
        block.operand = _by_feature(block.operand)
        return block

    def _expand(self, rows: Block, columns: Block, tile: np.ndarray, workspace: Workspace) -> None:
        gain, dots = self.target.gain, workspace.tile("dots", tile.shape, FLOAT64)
        _products(rows.operand * (-2 * gain), columns.operand, dots)
        dots += gain * columns.norms
        np.add(dots, (gain * rows.norms)[:, None], out=tile)


class SparseDirect(Tiler):
    """Dense differences on the features a few rows use; the other features meet only zeros."""

    takes_sparse = True
    note = "sparse differences"

    def __init__(self, target: Target, longest_row: int) -> None:
        super().__init__(target)
        self.nanoseconds = 10.0 + 8.0 * longest_row

    def fill(self, rows: Block, columns: Block, out: np.ndarray, workspace: Workspace) -> float:
        statistic, y = self.target.statistic, columns.points
        zeros = np.broadcast_to(0.0, y.data.shape)
        alone = statistic.contribution(zeros, y.data, statistic.scale_of(y.indices), np)
        for span in spans(len(out), _ROWS_AT_ONCE):
            x = rows.points[span]
            used = np.unique(x.indices)
            shared, kept = _keep_features(y, used)
            total = np.tile(row_sums(y, np.where(kept, 0, alone)), (length(span), 1))
            x, part = _keep_features(x, used)[0], np.empty_like(total)
            for chunk in spans(len(used), max(_ROWS_AT_ONCE, len(out))):
                scaled = statistic.with_scale(statistic.scale_of(used[chunk]))
                dense = direct_tiler(Target(scaled, 1.0, FLOAT64, math.inf, length(chunk)))
                sides = dense.rows(x[:, chunk].toarray()), dense.columns(shared[:, chunk].toarray())
                dense.fill(*sides, part, workspace)
                total += part
            out[span] = total * self.target.factor
        return self._capped(out)
