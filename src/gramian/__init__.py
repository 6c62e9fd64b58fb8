"""Fast, accurate kernel matrices and products on NumPy and JAX."""

from gramian._kernels.base import Kernel
from gramian._kernels.chi2 import AdditiveChi2, Chi2
from gramian._kernels.cosine import Cosine
from gramian._kernels.distance import sqdist
from gramian._kernels.families import DotProduct, Radial
from gramian._kernels.laplacian import Laplacian
from gramian._kernels.linear import Linear
from gramian._kernels.matern import Matern
from gramian._kernels.periodic import Periodic
from gramian._kernels.polynomial import Polynomial
from gramian._kernels.rational_quadratic import RationalQuadratic
from gramian._kernels.rbf import RBF
from gramian._kernels.sigmoid import Sigmoid
from gramian._matrix import KernelMatrix
from gramian._points import Points

__version__ = "0.1.0"

__all__ = [
    "RBF",
    "AdditiveChi2",
    "Chi2",
    "Cosine",
    "DotProduct",
    "Kernel",
    "KernelMatrix",
    "Laplacian",
    "Linear",
    "Matern",
    "Periodic",
    "Points",
    "Polynomial",
    "Radial",
    "RationalQuadratic",
    "Sigmoid",
    "sqdist",
]

# Pickles record these names, so they stay valid when private modules move.
for _name in __all__:
    globals()[_name].__module__ = __name__
