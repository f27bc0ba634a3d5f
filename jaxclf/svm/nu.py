"""The ν support vector classifier (Schölkopf, Smola, Williamson and Bartlett, 2000)."""

from typing import Any

from jaxclf.core.arrays import Array, is_traced, namespace
from jaxclf.core.data import Data, labelled, positive, require
from jaxclf.core.info import Info, conclude
from jaxclf.core.members import MEMBER_FITS, SPREAD_FITS, Members
from jaxclf.core.mesh import accepts_mesh
from jaxclf.core.pytree import pytree
from jaxclf.kernels import Kernel
from jaxclf.solvers.qp.box import Box, margin_between
from jaxclf.svm.dual import fit_dual, single
from jaxclf.svm.job import Formulation
from jaxclf.svm.model import KernelModel


@accepts_mesh
def fit_nu(
    X: Any,
    y: Any,
    *,
    kernel: Kernel | None = None,
    nu: Any = 0.5,
    tol: Any = 1e-3,
    sample_weight: Any = None,
    classes: Any = None,
    **options: Any,
) -> tuple[KernelModel, Info]:
    """Fit a two-class SVM with at most a share `nu` of margin errors, and at least that of vectors.

    Minimises ½ αᵀQα with 0 ≤ αᵢ ≤ weightᵢ and Σα = nu·Σweight / 2 in each class. As in LIBSVM, the
    model and `info.objective` are then scaled to put the margin at ±1. The other arguments are
    those of `jc.svm.fit`.
    """
    data = labelled(X, y, sample_weight, classes)
    members = Members.binary(data)
    model, info = single(*_fit_members(data, members, kernel=kernel, nu=nu, tol=tol, **options))
    return model, conclude(info)


@pytree
class _Nu(Formulation):
    nu: Array

    def box(self, y: Array, weight: Array) -> Box:
        xp = namespace(self, y, weight)
        lower, upper = xp.where(y < 0, -weight, 0), xp.where(y > 0, weight, 0)
        # A member that lacks a class has nothing to separate.
        half = self.nu * weight.sum(-1) / 2 * (lower.any(-1) & upper.any(-1))
        return Box(0 * weight, lower, upper, group=y > 0, sums=xp.stack([-half, half], -1))

    def scale_and_bias(self, biases: Array) -> tuple[Array, Array]:
        margin = margin_between(biases)
        scale = namespace(biases).where(margin > 0, margin, 1)
        return scale, (biases[0] + biases[1]) / 2 / scale


def _fit_members(
    data: Data, members: Members, *, nu: Any = 0.5, **options: Any
) -> tuple[KernelModel, Info]:
    valid = positive("nu", nu)
    mass = data.class_weights()
    xp = namespace(mass)
    one = mass[members.positive]
    other = mass.sum() - one if members.negative is None else mass[members.negative]
    smaller = xp.minimum(one, other)
    largest = xp.where(smaller > 0, 2 * smaller / xp.where(smaller > 0, one + other, 1), 1).min()
    shown = "" if is_traced(largest) else f"{largest:.6g}"
    valid &= require(
        nu <= largest * (1 + 1e-12),
        f"nu={nu} is infeasible for classes of these sizes: it must be in (0, {shown}].",
    )
    return fit_dual(data.requiring(valid), members, _Nu(nu), **options)


MEMBER_FITS[fit_nu] = _fit_members
SPREAD_FITS.add(fit_nu)
