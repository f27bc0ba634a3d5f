"""Float64 checks of a kernel SVM that use none of the library's mathematics."""

import numpy as np


def full_coefficients(support, dual_coef, n):
    beta = np.zeros(n)
    beta[support] = np.ravel(dual_coef)
    return beta


def dual_objective(K, beta, target, epsilon=0.0):
    return beta @ K @ beta / 2 - target @ beta + epsilon * abs(beta).sum()


def optimality_gap(K, beta, signs, bound):
    """LIBSVM's stopping criterion; a variable within float32 of its bound is at it."""
    residuals, alpha = signs - K @ beta, beta * signs
    below, above = alpha < bound * (1 - 1e-6), alpha > 0
    can_rise, can_fall = np.where(signs > 0, below, above), np.where(signs > 0, above, below)
    return residuals[can_rise].max() - residuals[can_fall].min()


def two_blobs(seed, n=200, width=5, distance=0.7):
    random = np.random.default_rng(seed)
    signs = np.where(random.random(n) < 0.4, 1, -1)
    return random.normal(size=(n, width)) + distance * signs[:, None] / 2, signs
