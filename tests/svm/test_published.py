"""LIBSVM's own results, and those of Hsu, Chang and Lin's practical guide."""

import numpy as np
import pytest
from sklearn.preprocessing import MinMaxScaler

import jaxclf as jc
from jaxclf.kernels import RBF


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
