"""LIBSVM's own results, and those of Hsu, Chang and Lin's practical guide."""

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import MinMaxScaler

import jaxclf as jc
from jaxclf.kernels import RBF

pytestmark = pytest.mark.optimised


def test_heart_scale(dataset):
    X, y = dataset("heart_scale")
    model, info = jc.svm.fit(X, y, kernel=RBF(1 / 13))
    assert info.objective == pytest.approx(-100.877288, rel=1e-6)
    assert model.b == pytest.approx(-0.424462, abs=5e-4)
    assert (len(model.support), (abs(model.dual_coef) == 1).sum()) == (132, 107)
    assert (jc.predict(model, X) == y).sum() == 234


@pytest.mark.parametrize(
    ("files", "scaled", "C", "gamma", "correct"),
    [
        (("svmguide1.xz", "svmguide1.t.xz"), False, 1, 1 / 4, 2677),
        (("svmguide1.xz", "svmguide1.t.xz"), True, 1, 1 / 4, 3846),
        (("svmguide1.xz", "svmguide1.t.xz"), True, 2, 2, 3875),
        (("svmguide3.xz", "svmguide3.t"), False, 1, 1 / 21, 1),
        (("svmguide3.xz", "svmguide3.t"), True, 1, 1 / 21, 5),
        (("svmguide3.xz", "svmguide3.t"), True, 128, 1 / 8, 36),
        (("dna.scale.xz", "dna.scale.t.xz"), False, 8, 2**-6, 1132),
        (("satimage.scale.xz", "satimage.scale.t.xz"), False, 16, 1, 1826),
        (("letter.scale.xz", "letter.scale.t.xz"), False, 16, 4, 4898),
    ],
)
def test_accuracy_with_libsvms_vote(dataset, files, scaled, C, gamma, correct):
    X, y, X_test, y_test = dataset(*files)
    if scaled:
        scaler = MinMaxScaler((-1, 1)).fit(X)
        X, X_test = scaler.transform(X), scaler.transform(X_test)
    model, _ = jc.multiclass.one_vs_one(jc.svm.fit)(X, y, kernel=RBF(gamma), C=C)
    scores = jc.decision_function(model, X_test)
    # Rounding drops the confidence, so tied votes go to the first class, as in LIBSVM.
    first = scores > 0 if scores.ndim == 1 else scores.round().argmax(1)
    right = np.take(model.classes, first) == y_test
    # One row of svmguide1 scores 2e-4, and LIBSVM itself puts it on either side as tol varies.
    within_tol = abs(scores) < 1e-3 if scores.ndim == 1 else np.zeros_like(right)
    assert within_tol.sum() <= 1
    assert (right & ~within_tol).sum() <= correct <= (right | within_tol).sum()
    assert (jc.predict(model, X_test) == y_test).sum() >= right.sum() - 5


def test_a_near_miss_in_float32_is_polished_and_stays_in_float32(dataset):
    X, y = dataset("ijcnn1.xz")
    order = np.random.default_rng(1).permutation(len(y))
    X, y = X[order].astype(np.float32), y[order]
    model, info = jc.svm.fit(X, y, kernel=jc.kernels.RBF(2.0), C=32.0)
    assert info.converged and model.coef.dtype == np.float32
    beta = np.zeros(len(y))
    beta[model.support] = model.dual_coef
    vectors = X[model.support].astype(float)
    residuals = y - np.concatenate(
        [rbf_kernel(part, vectors, 2.0) @ model.dual_coef for part in np.array_split(X, 10)]
    )
    assert residuals[beta < 32 * (y > 0)].max() - residuals[beta > -32 * (y < 0)].min() <= 1e-3
