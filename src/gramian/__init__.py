"""Fast, accurate kernel matrices and products for NumPy, JAX and PyTorch."""

from gramian import _pickles
from gramian._arrays.points import Points
from gramian._features.fourier import RandomFourier
from gramian._features.nystroem import Nystroem
from gramian._kernels.base import Kernel
from gramian._kernels.chi2 import AdditiveChi2, Chi2
from gramian._kernels.constant import Constant
from gramian._kernels.cosine import Cosine
from gramian._kernels.distance import sqdist
from gramian._kernels.energy import Energy
from gramian._kernels.families import DotProduct, Radial
from gramian._kernels.laplacian import Laplacian
from gramian._kernels.linear import Linear
from gramian._kernels.matern import Matern
from gramian._kernels.pairwise import Pairwise
from gramian._kernels.periodic import Periodic
from gramian._kernels.polynomial import Polynomial
from gramian._kernels.rational_quadratic import RationalQuadratic
from gramian._kernels.rbf import RBF
from gramian._kernels.sigmoid import Sigmoid
from gramian._matrix.matrix import KernelMatrix
from gramian._methods.gaussian.fits import logdet
from gramian._methods.gaussian.process import GaussianProcess
from gramian._methods.kde import kde_logpdf
from gramian._methods.median import median_distance
from gramian._methods.mmd import mmd2, mmd_test
from gramian._methods.neighbours import knn
from gramian._methods.solve import ConvergenceError, solve
from gramian._pickles import restore

__version__ = "0.2.0"

__all__ = [
    "RBF",
    "AdditiveChi2",
    "Chi2",
    "Constant",
    "ConvergenceError",
    "Cosine",
    "DotProduct",
    "Energy",
    "GaussianProcess",
    "Kernel",
    "KernelMatrix",
    "Laplacian",
    "Linear",
    "Matern",
    "Nystroem",
    "Pairwise",
    "Periodic",
    "Points",
    "Polynomial",
    "Radial",
    "RandomFourier",
    "RationalQuadratic",
    "Sigmoid",
    "kde_logpdf",
    "knn",
    "logdet",
    "median_distance",
    "mmd2",
    "mmd_test",
    "restore",
    "solve",
    "sqdist",
]

_pickles.register(globals()[name] for name in __all__)
