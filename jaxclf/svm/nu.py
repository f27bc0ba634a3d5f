"""The ν support vector classifier (Schölkopf, Smola, Williamson and Bartlett, 2000)."""

from typing import Any

from jaxclf.core.arrays import Array, constant, namespace
from jaxclf.core.data import Data, positive, require
from jaxclf.core.driver import driven
from jaxclf.core.info import Info
from jaxclf.core.members import Members
from jaxclf.core.pytree import pytree, summarize
from jaxclf.core.types import Scalar
from jaxclf.solvers.qp.box import Box, margin_between
from jaxclf.solvers.remedies import convex_remedies
from jaxclf.svm.dual import DualSettings, fit_dual, single
from jaxclf.svm.job import Formulation
from jaxclf.svm.model import KernelModel


@driven(
    "binary",
    checks={"nu": positive},
    settings=DualSettings,
    solves_members=True,
    spreads_members=True,
    remedies=convex_remedies,
)
def fit_nu(
    data: Data, members: Members | None, *, nu: Scalar = 0.5, settings: DualSettings
) -> tuple[KernelModel, Info]:
    """Fit a two-class ν-SVM.

        minimise  ½ Σᵢⱼ αᵢαⱼyᵢyⱼK(xᵢ, xⱼ)
        with      0 ≤ αᵢ ≤ weightᵢ,  and Σα = nu · Σweight / 2 in each class

    Args:
        X, y: (n, d) rows, dense or sparse, and their (n,) labels.
        nu: the largest share of margin errors, and the least share of support vectors.

    Returns:
        The model and its `Info`. As in LIBSVM, both are scaled to put the margin at ±1.

    >>> from jaxclf.kernels import Linear
    >>> model, info = fit_nu([[1.0], [3.0]], [0, 1], kernel=Linear(), nu=0.5)
    >>> model.dual_coef.tolist()
    [-0.5, 0.5]
    """
    own = members or Members.binary(data)
    result = fit_dual(data.requiring(_is_feasible(nu, data, own)), own, _Nu(nu), settings)
    return result if members else single(*result)


@pytree
class _Nu(Formulation):
    nu: Array

    def box(self, y: Array, weight: Array) -> Box:
        xp = namespace(self, y, weight)
        lower, upper = xp.where(y < 0, -weight, 0), xp.where(y > 0, weight, 0)
        # A member that lacks a class has nothing to separate.
        half = self.nu * weight.sum(-1) / 2 * (lower.any(-1) & upper.any(-1))
        # The model depends only on the bounds' ratio to the sums. With all derivatives in the
        # bounds, none is the small difference of two large ones. The factor's value is 1.
        positive_half = xp.where(half > 0, half, 1)[..., None]
        factor, half = constant(positive_half) / positive_half, constant(half)
        sums = xp.stack([-half, half], -1)
        return Box(0 * weight, factor * lower, factor * upper, None, y > 0, sums, by_margin=True)

    def scale_and_bias(self, biases: Array) -> tuple[Array, Array]:
        margin = margin_between(biases)
        scale = namespace(biases).where(margin > 0, margin, 1)
        return scale, (biases[0] + biases[1]) / 2 / scale


def _is_feasible(nu: Scalar, data: Data, members: Members) -> Any:
    mass = data.class_weights()
    xp = namespace(mass, members)
    one = mass[members.positive] if members.labels is None else mass @ members.labels
    other = mass.sum() - one if members.negative is None else mass[members.negative]
    smaller = xp.minimum(one, other)
    largest = xp.where(smaller > 0, 2 * smaller / xp.where(smaller > 0, one + other, 1), 1).min()
    return require(
        nu <= largest * (1 + 1e-12),
        f"nu={nu} is infeasible for classes of these sizes: "
        f"it must be in (0, {summarize(largest)}].",
    )
