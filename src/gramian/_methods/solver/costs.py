"""What each way to solve costs, in operations of a matrix product. Nothing is ever timed."""

from gramian._arrays.libraries import is_sparse, library_of
from gramian._matrix.matrix import KernelMatrix
from gramian._methods.solver.neighbourhoods import BLOCK

# For one entry of K.
_PER_TERM, _PER_COLUMN, _PER_STORE = 30, 3, 100
_PER_READ = 16  # for a number that is used once for each time it is read from memory
_DEVICE_SPEED = 50  # of products on a GPU, beside vectors on the host
# For a row, by the number of features: a column of an approximated product, and a neighbour.
_PER_APPROXIMATION = {1: 4e3, 2: 3e4, 3: 2e5}
_PER_NEIGHBOUR = 500


class Costs:
    """For so many right-hand sides. Products are exact unless in `approximated` features."""

    def __init__(self, matrix: KernelMatrix, columns: int, approximated: int | None = None) -> None:
        points, options = matrix.x, matrix.options
        self._size, self._columns = matrix.shape[0], columns
        self._features = points.nnz / max(1, self._size) if is_sparse(points) else points.shape[1]
        self._entry = _PER_TERM * len(matrix.kernel._terms()) + self._features
        on_host = library_of(matrix.lead()) == "host"
        speed = _DEVICE_SPEED if _only_products_use_a_gpu(matrix) else 1
        self._product = self._size * (self._entry + _PER_COLUMN * columns) / speed
        if approximated in _PER_APPROXIMATION:
            self._product = min(self._product, _PER_APPROXIMATION[approximated] * (3 + columns))
        # Only a NumPy array can be factorised where it lies.
        self.dense_copies = 1 if on_host and not options.asks_for_jax else 3

    def direct(self) -> float:
        return self._size**2 * (self._size / 3 + self._entry + _PER_STORE + 4 * self._columns)

    def making(self, rank: int, neighbours: int = 0) -> float:
        row = rank * (2.5 * rank + self._entry + _PER_STORE)
        if neighbours:
            width, search = neighbours + BLOCK, _PER_NEIGHBOUR * (self._features - 1)
            entry = width / 3 + BLOCK + self._entry + _PER_STORE + 2 * rank
            row += width * (width * entry / BLOCK + 4 * rank) + neighbours * search
        return self._size * row

    def step(self, rank: int, neighbours: int = 0) -> float:
        sparse = (neighbours + BLOCK) * (2 if rank else 1) if neighbours else 0
        row = self._product + 2 * (rank + sparse) * (_PER_READ + 2 * self._columns)
        return max(1, self._size * row)

    def whole(self, rank: int, neighbours: int, steps: float) -> float:
        return self.making(rank, neighbours) + steps * self.step(rank, neighbours)


def _only_products_use_a_gpu(matrix: KernelMatrix) -> bool:
    """With JAX's arrays the factors are there too, and all is faster alike."""
    lead, options = matrix.lead(), matrix.options
    if library_of(lead) == "jax" or options.asks_for_host:
        return False
    return getattr(lead, "is_cuda", False) if options.device is None else options.device != "cpu"
