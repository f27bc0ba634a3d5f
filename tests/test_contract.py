"""What every model promises, whatever its mathematics."""

import contextlib
import dataclasses
import functools
import itertools
import re
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO, BCSR
from numpy.testing import assert_allclose, assert_array_equal

import jaxclf as jc

# The perceptron does not converge on overlapping classes; other tests check its warning.
pytestmark = pytest.mark.filterwarnings("ignore:.*step limit:jaxclf.ConvergenceWarning")

Y = np.repeat([0, 1, 2], 20)
X = np.random.default_rng(0).normal(size=(60, 2)) + 2 * Y[:, None]
X.flags.writeable = False
COUNTS = np.random.default_rng(1).integers(0, 4, 60).astype(float)


@dataclasses.dataclass(frozen=True)
class Case:
    """A fit, with `knob` a traced positive setting and `value` a typical one."""

    fit: Callable[..., Any]
    knob: str = "C"
    value: float = 1.0
    task: str = "multiclass"
    tolerance: float = 2e-3
    shift_invariant: bool = True
    differentiable: bool = True
    probabilities: bool = False
    converges: bool = True

    @property
    def y(self):
        return {"multiclass": Y, "binary": Y // 2, "regression": np.sin(X[:, 0]), "none": Y}[
            self.task
        ]

    @property
    def classes(self):
        """The argument that a fit needs when its labels are traced."""
        return {"classes": np.unique(self.y)} if self.task in ("binary", "multiclass") else {}

    def __call__(self, X=X, y=None, value=None, **options):
        options[self.knob] = self.value if value is None else value
        return self.fit(X, self.y if y is None else y, **options)

    def scores(self, *arguments, at=X, **options):
        return jc.decision_function(self(*arguments, **options)[0], at)

    def assert_close(self, actual, expected):
        assert_allclose(actual, expected, self.tolerance, self.tolerance)


def _with(fit, **options):
    return functools.partial(fit, **options)


_RBF, _TIGHT = jc.kernels.RBF(0.5), {"tol": 1e-5}
CASES = {
    "svm": Case(_with(jc.svm.fit, **_TIGHT), task="binary"),
    "svm_one_vs_one": Case(_with(jc.multiclass.one_vs_one(jc.svm.fit), **_TIGHT)),
    "svm_one_vs_rest": Case(_with(jc.multiclass.one_vs_rest(jc.svm.fit), **_TIGHT)),
    "nu_svm": Case(_with(jc.svm.fit_nu, **_TIGHT), "nu", 0.31, "binary", 5e-3),
    "svr": Case(_with(jc.svm.fit_regression, **_TIGHT), task="regression"),
    "nu_svr": Case(_with(jc.svm.fit_nu_regression, nu=0.43, **_TIGHT), task="regression"),
    "linear_svr": Case(jc.svm.fit_linear_regression, task="regression", tolerance=1e-2),
    "kernel_ridge": Case(
        _with(jc.linear.fit_least_squares, kernel=_RBF), "ridge", task="regression"
    ),
    "kernel_logistic": Case(_with(jc.linear.fit_logistic, kernel=_RBF), probabilities=True),
    "standardized": Case(jc.standardize(jc.naive_bayes.fit), "smoothing", 0.01, probabilities=True),
    "one_class": Case(_with(jc.svm.fit_one_class, **_TIGHT), "nu", 0.31, "none"),
    "linear_svm": Case(jc.svm.fit_linear, task="binary", tolerance=1e-2),
    "squared_hinge_one_vs_rest": Case(
        _with(jc.multiclass.one_vs_rest(jc.svm.fit_linear), loss="squared_hinge")
    ),
    "crammer_singer": Case(jc.svm.fit_crammer_singer, tolerance=1e-2),
    "kernel_crammer_singer": Case(_with(jc.svm.fit_crammer_singer, kernel=_RBF), tolerance=1e-2),
    "logistic": Case(jc.linear.fit_logistic, probabilities=True),
    "least_squares": Case(jc.linear.fit_least_squares, "ridge", task="regression"),
    "perceptron": Case(
        _with(jc.perceptron.fit, epochs=3),
        "rate",
        shift_invariant=False,
        differentiable=False,
        converges=False,
    ),
    "sigmoid": Case(
        jc.perceptron.fit_sigmoid, "l2", task="binary", differentiable=False, probabilities=True
    ),
    "naive_bayes": Case(jc.naive_bayes.fit, "smoothing", 0.01, probabilities=True),
    "mlp": Case(
        _with(jc.mlp.fit, hidden=5, activation="tanh", epochs=40, tol=None),
        "l2",
        0.01,
        probabilities=True,
        converges=False,
    ),
    "tree": Case(
        jc.tree.fit, "min_impurity_decrease", 0.01, differentiable=False, probabilities=True
    ),
}


@contextlib.contextmanager
def settings_of_jax(settings):
    before = {name: getattr(jax.config, name) for name in settings}
    try:
        for name, value in settings.items():
            jax.config.update(name, value)
        yield
    finally:
        for name, value in before.items():
            jax.config.update(name, value)


def cases(keep=lambda case: True, slow=()):
    chosen = [
        pytest.param(case, id=name, marks=[pytest.mark.slow] * (name in slow))
        for name, case in CASES.items()
        if keep(case)
    ]
    return pytest.mark.parametrize("case", chosen)


every_model = cases()
# Their solver and its derivative are those of another case too.
every_solver = cases(
    slow=("svm_one_vs_rest", "nu_svr", "linear_svr", "kernel_ridge", "squared_hinge_one_vs_rest")
)
every_classifier = cases(lambda case: case.classes)


@every_model
def test_a_fit_gives_a_frozen_pytree_and_an_info(case):
    model, info = case()
    assert isinstance(model, jc.Model) and isinstance(info, jc.Info)
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.classes = None
    assert_array_equal(jc.predict(jax.tree.map(lambda leaf: leaf, model), X), jc.predict(model, X))
    assert np.all(info.converged) == case.converges
    assert np.isfinite([info.steps, info.residual, info.objective]).all()
    assert len(repr(model)) < 600 and len(repr(info)) < 200


@pytest.mark.parametrize(
    "name", ["linear_svm", "crammer_singer", "logistic", "perceptron", "naive_bayes", "mlp"]
)
def test_grad_takes_a_parametric_model_whole(name):
    model, _ = CASES[name]()
    gradient = jax.grad(lambda model: jc.decision_function(model, X).sum())(model)
    leaves = jax.tree.leaves(gradient)
    assert all(np.isfinite(leaf).all() for leaf in leaves) and any(leaf.any() for leaf in leaves)


@every_classifier
def test_predictions_are_the_argmax_of_scores_and_probabilities(case):
    model, rows = case()[0], np.vstack([X, 100 * X, -X])
    scores, labels = jc.decision_function(model, rows), jc.predict(model, rows)
    assert scores.shape == ((180,) if case.task == "binary" else (180, 3))
    assert_array_equal(labels, scores > 0 if case.task == "binary" else scores.argmax(1))
    if case.probabilities:
        probabilities = jc.predict_proba(model, rows)
        assert_array_equal(labels, probabilities.argmax(1))
        assert_allclose(probabilities.sum(1), 1, 1e-5)


@every_model
def test_a_row_scores_the_same_alone_and_in_any_batch(case):
    model, _ = case()
    together = jc.decision_function(model, np.vstack([X[:1], 100 * X]))
    assert_allclose(jc.decision_function(model, X[:1]), together[:1], 1e-5, 1e-5)


LABELS = [[7, 2, 4], [3, 3 + 2**32, 5], [2**24, 2**24 + 1, 0], [1.2, 1.7, -1.0], ["b", "c", "a"]]


# Each set of labels compiles anew, so the classifiers take turns.
@pytest.mark.parametrize(
    ("name", "labels"),
    list(zip([name for name, case in CASES.items() if case.classes], itertools.cycle(LABELS))),
)
def test_labels_come_back_as_given_and_columns_are_sorted(name, labels):
    case = CASES[name]
    y = np.array(labels)[case.y]
    model, _ = case(X, y)
    known, codes = np.unique(y, return_inverse=True)
    assert list(model.classes) == known.tolist() and jc.predict(model, X).dtype == y.dtype
    assert_array_equal(jc.predict(model, X), known[jc.predict(case(X, codes)[0], X)])


@cases(lambda case: case.task == "binary")
def test_booleans_are_labels_too(case):
    assert jc.predict(case(X, Y == 2)[0], X).dtype == bool


@cases(lambda case: case.shift_invariant)
@pytest.mark.parametrize("shift", [1000, 30000, 1.7e9])
def test_a_shift_of_the_features_changes_no_score(case, shift):
    case.assert_close(case.scores(X + shift, at=X + shift), case.scores())


@cases(lambda case: case.classes and case.knob != "l2")
def test_timestamps_are_told_apart(case):
    stamps, y = 1.7e9 + np.arange(4.0)[:, None], [0, 0, 1, 1]
    assert_array_equal(jc.predict(case(stamps, y)[0], stamps), y)


@every_model
def test_overwriting_the_rows_changes_no_prediction(case):
    rows = jc.core.arrays.pad_rows(X, 60, np.float32)  # Aligned, so that JAX could adopt it.
    model, _ = case(rows)
    before = jc.decision_function(model, X)
    rows[:] = 0
    assert_array_equal(jc.decision_function(model, X), before)


@every_model
def test_a_weight_equals_repeating_the_row(case):
    rows = np.repeat(np.arange(60), COUNTS.astype(int))
    case.assert_close(case.scores(sample_weight=COUNTS), case.scores(X[rows], case.y[rows]))


@every_classifier
def test_a_class_weight_multiplies_the_weights_of_its_rows(case):
    model, _ = case()  # The default gamma follows the weights of rows, and not those of classes.
    kernel = {"kernel": _RBF} if hasattr(getattr(model, "members", model), "kernel") else {}
    by_row, _ = case(sample_weight=COUNTS * np.where(case.y == 1, 2, 1), **kernel)
    by_class, _ = case(sample_weight=COUNTS, class_weight={1: 2}, **kernel)
    output = jc.predict_proba if case.probabilities else jc.decision_function
    case.assert_close(output(by_class, X), output(by_row, X))


@cases(lambda case: case.task == "multiclass" and case.converges)
def test_a_class_of_zero_weight_keeps_its_column_and_is_never_predicted(case):
    model, _ = case(sample_weight=(Y != 0) * 1.0)
    scores = jc.decision_function(model, X)
    assert scores.shape == (60, 3) and not np.isnan(scores).any()
    assert 0 not in jc.predict(model, X)


@every_model
def test_constant_features_give_finite_scores(case):
    with warnings.catch_warnings(action="ignore", category=jc.ConvergenceWarning):
        rows = np.c_[X[:, 0], np.ones(60)] if case.knob == "nu" else np.ones((60, 2))
        assert np.isfinite(case.scores(rows)).all()


@every_model
def test_untidy_sparse_rows_equal_dense_ones_and_are_left_alone(case):
    halves = np.hstack([X[:, ::-1], X[:, ::-1]]).ravel() / 2
    matrix = scipy.sparse.csr_array((halves, np.tile([1, 0], 120), 4 * np.arange(61)), (60, 2))
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    case.assert_close(case.scores(matrix, at=matrix), case.scores())
    assert matrix.nnz == 240 and matrix.indices[0] == 1
    for kind in (BCOO, BCSR):
        rows = kind.from_scipy_sparse(scipy.sparse.csr_array(X))
        case.assert_close(case.scores(rows, at=rows), case.scores())


@every_model
def test_bad_input_gets_an_error_that_names_the_cause(case):
    for arguments, message in [
        ({"X": np.where(X > 5, np.nan, X)}, "X.*NaN"),
        ({"X": np.where(X > 5, np.inf, X)}, "X.*inf"),
        ({"X": X[:0], "y": case.y[:0]}, "X has no rows"),
        ({"X": X[:, 0]}, "X must be 2-dimensional"),
        ({"sample_weight": COUNTS[1:]}, "sample_weight has length 59"),
        ({"sample_weight": COUNTS - 1}, "sample_weight.*negative"),
        ({"sample_weight": 0 * COUNTS}, "sample_weight is zero"),
        ({"value": -1.0}, case.knob),
        ({"value": np.nan}, case.knob),
    ]:
        with pytest.raises(ValueError, match=message):
            case(**arguments)
    model, _ = case()
    for rows, message in [(X[:, :1], "X has 1 features.*2"), (X * np.nan, "X.*NaN")]:
        with pytest.raises(ValueError, match=message):
            jc.predict(model, rows)


@every_classifier
def test_bad_labels_get_an_error_that_names_the_cause(case):
    for arguments, message in [
        ({"y": 0 * Y}, "one class"),
        ({"y": case.y[1:]}, "y has length 59"),
        ({"y": np.where(Y, case.y, np.nan)}, "y.*NaN"),
        ({"classes": [1, 2]}, "label 0.*classes"),
    ]:
        with pytest.raises(ValueError, match=message):
            case(**arguments)
    with pytest.raises(ValueError, match="classes="):
        jax.eval_shape(case, X, case.y)


@every_solver
def test_huge_features_give_a_finite_model_or_a_named_failure(case):
    try:
        with warnings.catch_warnings(action="ignore", category=jc.ConvergenceWarning):
            scores = case.scores(1e30 * X, at=1e30 * X)
    except ValueError as error:
        assert re.search("overflow|diverge", str(error))
    else:
        assert not np.isnan(scores).any()


@every_model
def test_new_settings_and_batch_sizes_compile_next_to_nothing(case, compilations):
    model, _ = case()
    if "tol" in getattr(case.fit, "keywords", {}) and case.converges:
        with warnings.catch_warnings(action="ignore"):  # Some values will go on in float64.
            case(tol=1e-9)
    compilations.clear()
    for value in case.value * np.linspace(0.5, 2, 20):
        case(value=float(value))
    assert len(compilations) <= 1
    for count in range(1, 61):
        jc.predict(model, X[:count])
    assert len(compilations) <= 4


@every_solver
def test_jit_and_vmap_give_the_solo_fits_and_a_status_for_each_lane(case):
    def lane(rows, y, value, weight):
        model, info = case(rows, y, value, sample_weight=weight, **case.classes)
        return jc.decision_function(model, rows), jc.predict(model, rows), info.status

    values, weights = (
        case.value * np.array([0.5, 2, np.nan, 1]),
        [COUNTS, np.ones(60), COUNTS, -COUNTS],
    )
    scores, _, status = jax.jit(jax.vmap(lane, (None, None, 0, 0)))(
        X, case.y, values, np.array(weights)
    )
    for good in (0, 1):
        model, info = case(value=values[good], sample_weight=weights[good])
        case.assert_close(scores[good], jc.decision_function(model, X))
        # A traced fit cannot turn to float64 for a tight tolerance, and says so.
        short = status[good] == jc.Status.IMPRECISE
        assert np.all((status[good] == info.status) | short)
    assert np.all(status[2:] == jc.Status.INVALID_INPUT)


@every_solver
def test_the_gradient_of_a_batch_of_fits_matches_finite_differences_or_is_refused(case):
    rng = np.random.default_rng(2)
    held_out, direction = rng.normal(size=(9, 2)) + 2, rng.normal(size=X.shape)

    def loss(value, move, weight):
        scores = case.scores(
            X + move * direction, None, value, sample_weight=1 + weight * COUNTS, at=held_out
        )
        return jnp.sin(scores / 3).sum()

    point, step = np.array([case.value, 0.0, 0.5]), 2e-3 * np.array([case.value, 1, 1])
    if case in (
        CASES["svr"],
        CASES["nu_svr"],
    ):  # The longer step changes its support vectors, which is a kink.
        case, step = dataclasses.replace(case, fit=_with(case.fit, tol=1e-10)), step / 20
    if not case.differentiable:
        for argument in range(3):
            with pytest.raises(TypeError, match="derivative"):
                jax.grad(loss, argument)(*point)
        return
    with jax.enable_x64(True):
        batched = jax.grad(lambda points: jax.vmap(loss)(*points.T).sum())
        gradient = jax.jit(batched)(np.stack([1.5 * point, point]))[1]
        differences = np.array([loss(*point + h) - loss(*point - h) for h in np.diag(step)]) / (
            2 * step
        )
    assert_allclose(gradient, differences, 2e-2, 1e-2)


@pytest.mark.parametrize("name", ["svm", "linear_svm", "logistic", "naive_bayes"])
def test_a_traced_fit_on_one_class_or_nan_is_invalid_and_its_gradient_nan(name):
    case = CASES[name]

    def loss(value, rows, y):
        model, info = case(rows, y, value, **case.classes)
        return jc.decision_function(model, X[:3]).sum(), info.status

    gradient = jax.jit(jax.grad(loss, (0, 1), has_aux=True))
    for rows, y in [(X, 0 * case.y), (np.where(X > 5, np.nan, X), case.y), (X, 2 * case.y)]:
        slopes, status = gradient(case.value, rows, y)
        assert status == jc.Status.INVALID_INPUT
        assert all(np.isnan(slope).all() for slope in slopes)
    assert all(np.isfinite(slope).all() for slope in gradient(case.value, X, case.y)[0])


@pytest.mark.parametrize(
    ("name", "loss"),
    [
        ("linear_svm", jc.svm.linear_loss),
        ("crammer_singer", jc.svm.crammer_singer_loss),
        ("kernel_crammer_singer", jc.svm.crammer_singer_loss),
        ("logistic", jc.linear.logistic_loss),
    ],
)
def test_a_traced_loss_is_nan_for_an_unknown_label_but_takes_a_batch_of_one_class(name, loss):
    model, y = CASES[name]()[0], CASES[name].y
    traced = jax.jit(lambda y: loss(model, X, y))
    assert np.isnan(traced(np.r_[7, y[1:]])) and np.isfinite(traced(0 * y))


@every_model
def test_fit_and_predict_lower_for_accelerators_at_full_precision_and_without_callbacks(case):
    def fit_and_predict(rows, y, value):
        model, info = case(rows, y, value, **case.classes)
        return jc.predict(model, rows), jc.decision_function(model, rows), info.status

    exported = jax.export.export(jax.jit(fit_and_predict), platforms=("cuda", "tpu"))
    text = exported(X, case.y, case.value).mlir_module()
    assert not re.search(r"@\w*callback|stablehlo\.(send|recv|infeed|outfeed)", text)
    products = re.findall(r"stablehlo\.dot_general .*xf\d+>", text)
    assert all("precision = [HIGHEST, HIGHEST]" in product for product in products)


@every_model
def test_a_saved_model_gives_the_same_scores(case, tmp_path):
    model, _ = case()
    jc.save(tmp_path / "model", model)
    assert_array_equal(
        jc.decision_function(jc.load(tmp_path / "model"), X), jc.decision_function(model, X)
    )


@every_model
def test_strict_promotion_stops_no_fit(case):
    expected = case.scores()
    strict = {"jax_numpy_rank_promotion": "raise", "jax_numpy_dtype_promotion": "strict"}
    with settings_of_jax(strict):  # For all threads, as a user's flags would be.
        assert_array_equal(case.scores(), expected)
        function = jax.grad if case.differentiable else jax.vmap
        argument = case.value if case.differentiable else np.full(2, case.value, np.float32)
        jax.eval_shape(function(lambda value: case.scores(value=value).sum()), argument)
