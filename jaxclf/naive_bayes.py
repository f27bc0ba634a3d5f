"""Gaussian naive Bayes: within a class, features are independent and normally distributed."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf.core.arguments import check_init, continuing
from jaxclf.core.arrays import Array, lenient, namespace, on_host
from jaxclf.core.data import Data, as_real, positive, require
from jaxclf.core.digits import is_far, map_arrays
from jaxclf.core.driver import driven
from jaxclf.core.info import Info, Status, flag_invalid
from jaxclf.core.labels import Classes
from jaxclf.core.model import Model, softmax_probabilities
from jaxclf.core.moments import Moments, class_moments
from jaxclf.core.pytree import pytree, static
from jaxclf.core.types import Matrix, Scalar, Vector
from jaxclf.core.views import evaluate

__all__ = ["NaiveBayes", "fit", "joint_log_likelihood"]

_IMPOSSIBLE = -1e30  # Stands for log 0, so that scores and their derivatives stay finite.
_ROUNDING = 1e-20  # Of the widest class's variance: 0.1 + 0.2 and 0.3 are one value.
_FLOAT32_RANGE = 1e12  # Of a deviation whose square, and its floor, float32 can hold.
_LEAST_SHARE = 0.25  # A yes/no column that splits two equal classes then gives log-odds of 8.


@pytree
class NaiveBayes(Model):
    """Scores log P(class) + Σⱼ log N(xⱼ; mean, variance + floor).

    The floor is `smoothing` times the variance of feature j, plus `stand_in`.
    Features that were constant in training are left out.

    Attributes:
        weight: (k,) total weight of each class.
        mean, variance: (k, d) within each class, before smoothing.
        priors: (k,) as given to the fit; None stands for the classes' shares of the weight.
        stand_in: (k, d) the variance taken for a feature that is constant within a class; else 0.
        smoothing: the share of each feature's variance that is its floor.
        classes: the sorted labels.

    >>> import jaxclf as jc
    >>> model, _ = jc.naive_bayes.fit([[0.0], [2.0], [5.0], [9.0]], [0, 0, 1, 1])
    >>> model.mean.tolist(), model.variance.tolist()
    ([[1.0], [7.0]], [[1.0], [4.0]])
    """

    weight: Array
    mean: Array
    variance: Array
    priors: Array | None
    smoothing: Array
    classes: Classes | None = static()
    stand_in: Array = 0.0

    @property
    def n_features(self) -> int:
        return self.mean.shape[1]

    def needs_float64(self) -> bool:
        """Whether a mean is far from zero beside its deviation, or a variance is extreme."""
        if namespace(self.mean, self.variance, self.stand_in) is not np:
            return is_far(self.mean)
        # With the axes reversed, the default scalar `stand_in` broadcasts in a stack of models too.
        deviation = np.sqrt(abs(np.transpose(self.variance) + np.transpose(self.stand_in))).T
        varies = deviation > 0
        extreme = (deviation > _FLOAT32_RANGE) | (varies & (deviation < 1 / _FLOAT32_RANGE))
        return is_far(np.where(varies, self.mean, 0), deviation) or bool(extreme.any())

    def class_priors(self) -> Array:
        """(k,) the probability of each class."""
        return self.weight / self.weight.sum() if self.priors is None else self.priors

    @lenient()
    def variance_floor(self) -> Array:
        """(d,) what is added to all variances: `smoothing` times that of the whole feature."""
        return self.smoothing * sum(Moments(self.weight, self.mean, self.variance).spread())

    def joint_log_likelihood(self, X: Array) -> jax.Array:
        """(n, k) log P(class) + log p(x | class)."""
        floor = self.variance_floor()
        deviation = jnp.sqrt(jnp.where(floor > 0, self.variance + self.stand_in + floor, 1))

        def log_likelihood(normal: tuple[Array, Array]) -> Array:
            mean, deviation = normal
            z = (X - mean) * ((floor > 0) / deviation)
            constant = (floor > 0) * (jnp.log(deviation) + np.log(2 * np.pi).item() / 2)
            return -(z**2).sum(1) / 2 - constant.sum()

        priors = self.class_priors()
        possible = (priors > 0) & (self.weight > 0)
        likelihoods = jax.lax.map(log_likelihood, (self.mean, deviation)).T
        return jnp.where(possible, likelihoods + jnp.log(priors + ~possible), _IMPOSSIBLE)

    def scores(self, X: Array) -> Array:
        joint = self.joint_log_likelihood(X)
        return joint[:, 1] - joint[:, 0] if joint.shape[1] == 2 else joint

    def probabilities(self, scores: Array) -> Array:
        return softmax_probabilities(scores)


@driven("labels", checks={"smoothing": positive}, reader=continuing("labels"))
def fit(
    data: Data,
    *,
    priors: Vector | None = None,
    smoothing: Scalar = 1e-9,
    init: NaiveBayes | None = None,
) -> tuple[NaiveBayes, Info]:
    """Estimate each class's weight, and the mean and variance of each feature in it.

        maximise  Σᵢ weightᵢ·(log P(yᵢ) + Σⱼ log N(xᵢⱼ; mean[yᵢ, j], variance[yᵢ, j]))

    Args:
        X, y: (n, d) rows, dense or sparse, and their (n,) labels.
        priors: (k,) class probabilities; by default those of `init`, or else the frequencies.
        smoothing: each variance gains this share of its feature's overall variance.
        init: a model of earlier rows. The result is that of one fit on those rows and these.

    Returns:
        The model and its `Info`, whose objective is the rows' mean negative log-likelihood.

    References:
        Chan, Golub and LeVeque, Updating formulae and a pairwise algorithm for computing sample
        variances, 1979.

    >>> import jaxclf as jc
    >>> model, _ = jc.naive_bayes.fit([[0.0], [1.0]], ["a", "a"], classes=["a", "b"])
    >>> model, _ = jc.naive_bayes.fit([[5.0], [6.0]], ["b", "b"], init=model)
    >>> jc.predict(model, [[2.0], [4.0]]).tolist()
    ['a', 'b']
    """
    assert data.classes is not None
    valid = True
    if init is not None:
        check_init(init, NaiveBayes, data)
        priors = init.priors if priors is None else priors
    if priors is not None:
        priors = as_real("priors", priors).copy()
        require(priors.shape == (len(data.classes),), "priors must have one entry for each class.")
        valid &= require(priors >= 0, "priors must be non-negative.")
        valid &= require(abs(priors.sum() - 1) < 1e-5, "priors must sum to 1.")

    with np.errstate(over="ignore", invalid="ignore"):  # The status reports an overflow.
        moments = class_moments(data)
        model = NaiveBayes(*moments, priors, as_real("smoothing", smoothing), data.classes)
        model = model if init is None else _merge(model, map_arrays(on_host, init))
        model = dataclasses.replace(model, stand_in=_stand_in(model))
        objective = _negative_log_likelihood(model)
    xp = namespace(objective)
    finite = xp.isfinite(objective) & xp.isfinite(model.variance).all()
    status = xp.where(finite, np.int32(Status.CONVERGED), np.int32(Status.OVERFLOW))
    return model, flag_invalid(Info(status, np.int32(1), np.float32(0), objective), valid)


def joint_log_likelihood(model: NaiveBayes, X: Matrix) -> Array:
    """log P(class) + Σⱼ log N(xⱼ; mean, variance), before it is normalised over the classes.

    Args:
        model: a fitted model.
        X: (n, d) rows, dense or sparse.

    Returns:
        (n, k), with a column for each class even of two.

    >>> import jaxclf as jc
    >>> model, _ = jc.naive_bayes.fit([[0.0], [2.0], [5.0], [9.0]], [0, 0, 1, 1])
    >>> jc.naive_bayes.joint_log_likelihood(model, [[1.0]]).round(2).tolist()
    [[-1.61, -6.81]]
    """
    return evaluate(NaiveBayes.joint_log_likelihood, model, X)


def _merge(new: NaiveBayes, old: NaiveBayes) -> NaiveBayes:
    """The moments of two sets of rows together (Chan, Golub and LeVeque)."""
    weight = old.weight + new.weight
    share = (new.weight / (weight + (weight == 0)))[:, None]
    shift = new.mean - old.mean
    variance = (1 - share) * (old.variance + share * shift**2) + share * new.variance
    return dataclasses.replace(new, weight=weight, mean=old.mean + share * shift, variance=variance)


def _stand_in(model: NaiveBayes) -> Array:
    """A class that never varied in a feature is taken to vary as the widest class does.

    Any narrower, and one unseen value would outweigh all the other features. A share of the
    overall variance serves where all classes are narrow.
    """
    xp = namespace(model.variance)
    # The derivative of `max` looks for an equal entry, and finds none if XLA rounds two ways.
    widest = xp.take_along_axis(model.variance, model.variance.argmax(0)[None], 0)
    overall = sum(Moments(model.weight, model.mean, model.variance).spread())
    constant = model.variance <= _ROUNDING * widest
    return constant * xp.maximum(widest, _LEAST_SHARE * overall)


def _negative_log_likelihood(model: NaiveBayes) -> Array:
    floor, priors = model.variance_floor(), model.class_priors()
    xp = namespace(floor, priors)
    variance = xp.where(floor > 0, model.variance + model.stand_in + floor, 1)
    terms = (floor > 0) * (xp.log(2 * np.pi * variance) + model.variance / variance) / 2
    by_class = terms.sum(1) - xp.log(priors + (priors == 0))
    return (model.weight * by_class).sum() / model.weight.sum()
