"""Kernels as pytrees, with an algebra: `k1 + k2`, `k1 * k2` and `c * k`."""

from jaxclf.kernels.base import Kernel, Product, Scaled, Sum
from jaxclf.kernels.features import FeatureMap, fourier_features, nystrom_features
from jaxclf.kernels.products import gram, is_mercer, kernel_matmul
from jaxclf.kernels.scale import scale_gamma
from jaxclf.kernels.standard import (
    RBF,
    ChiSquared,
    Cosine,
    Laplacian,
    Linear,
    Matern,
    Polynomial,
    Precomputed,
    Sigmoid,
    from_function,
)

__all__ = [
    "RBF",
    "ChiSquared",
    "Cosine",
    "FeatureMap",
    "Kernel",
    "Laplacian",
    "Linear",
    "Matern",
    "Polynomial",
    "Precomputed",
    "Product",
    "Scaled",
    "Sigmoid",
    "Sum",
    "fourier_features",
    "from_function",
    "gram",
    "is_mercer",
    "kernel_matmul",
    "nystrom_features",
    "scale_gamma",
]
