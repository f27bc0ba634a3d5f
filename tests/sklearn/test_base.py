import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import jaxclf as jc
from jaxclf.core.data import labelled
from jaxclf.core.info import conclude
from jaxclf.sklearn.base import Classifier, ScoreMixin


@jc.pytree
class Centroids(jc.Model):
    means: np.ndarray
    classes: tuple = jc.static()

    def scores(self, X):
        return -((X[:, None] - self.means) ** 2).sum(2)


def fit_centroids(X, y, status):
    data = labelled(X, y)
    means = np.stack([data.X[data.y == code].mean(0) for code in range(len(data.classes))])
    return Centroids(means, data.classes), conclude(jc.Info(np.int32(status), 1, 0.0, 0.0))


class Nearest(ScoreMixin, Classifier):
    _supported = {"metric": ("euclidean",)}  # noqa: RUF012

    def __init__(self, metric="euclidean", class_weight=None, status=0):
        self.metric, self.class_weight, self.status = metric, class_weight, status

    def fit(self, X, y, sample_weight=None):
        X, y, self.weight_ = self._training_data(X, y, sample_weight)
        self._run(fit_centroids, X, y, status=self.status)
        return self


def test_column_names_are_kept_and_checked(X3, y3):
    frame = pd.DataFrame(X3, columns=["a", "b"])
    fitted = pickle.loads(pickle.dumps(Nearest().fit(frame, y3)))
    assert list(fitted.feature_names_in_) == ["a", "b"]
    assert fitted.score(frame, y3) > 0.8
    with pytest.raises(ValueError, match="feature names"):
        fitted.predict(frame[["b", "a"]])


def test_predict_needs_a_fit(X3):
    with pytest.raises(NotFittedError):
        Nearest().predict(X3)


def test_an_unsupported_value_is_refused_by_name(X3, y3):
    with pytest.raises(ValueError, match="metric='cosine'; use 'euclidean'"):
        Nearest(metric="cosine").fit(X3, y3)


def test_the_warning_is_scikit_learns(X3, y3):
    with pytest.warns(ConvergenceWarning, match="step limit") as caught:
        Nearest(status=jc.Status.MAX_STEPS).fit(X3, y3)
    assert [warning.filename for warning in caught] == [__file__]


def test_balanced_weights_count_sample_weights_and_skip_absent_classes(X3, y3):
    weight = np.array([0.0, 1.0, 3.0])[y3]
    fitted = Nearest(class_weight="balanced").fit(X3, y3, weight)
    np.testing.assert_allclose(np.bincount(y3, fitted.weight_), [0, 40, 40])
