import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn import metrics

from jaxclf.selection import accuracy, log_loss, r_squared, squared_error

rng = np.random.default_rng(0)
SCORES, WEIGHT, CODES = rng.normal(size=(30, 3)), rng.random(30), rng.integers(3, size=30)
TARGETS = np.c_[rng.normal(size=(30, 2)), np.full(30, 2.0)]


@pytest.mark.parametrize(
    ("ours", "theirs", "y", "scores", "link"),
    [
        (accuracy, metrics.accuracy_score, CODES, SCORES, lambda s: s.argmax(1)),
        (accuracy, metrics.accuracy_score, CODES % 2, SCORES[:, 0], lambda s: s > 0),
        (log_loss, metrics.log_loss, CODES, SCORES, lambda s: softmax(s, 1)),
        (log_loss, metrics.log_loss, CODES % 2, SCORES[:, 0], expit),
        (squared_error, metrics.mean_squared_error, TARGETS, SCORES, np.asarray),
        (r_squared, metrics.r2_score, TARGETS[:, :2], SCORES[:, :2], np.asarray),
    ],
)
def test_metrics_are_scikit_learns(ours, theirs, y, scores, link):
    assert ours(y, scores, WEIGHT) == pytest.approx(theirs(y, link(scores), sample_weight=WEIGHT))


def test_r_squared_of_a_constant_target():
    constant = TARGETS[:, 2]
    assert (r_squared(constant, constant, WEIGHT), r_squared(constant, constant + 1, WEIGHT)) == (
        1,
        0,
    )
