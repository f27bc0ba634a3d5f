import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.contour import ContourSet
from sklearn.metrics import confusion_matrix

import jaxclf as jc
from jaxclf import plot

plt.switch_backend("agg")


@pytest.fixture
def ax():
    figure, ax = plt.subplots()
    yield ax
    figure.canvas.draw()
    plt.close(figure)


def contours(ax, filled):
    return [c for c in ax.collections if isinstance(c, ContourSet) and c.filled == filled]


def test_margins_lie_where_the_score_is_one_and_rings_on_support_vectors(X3, y3, ax):
    model, _ = jc.svm.fit(X3, y3 > 0)
    assert plot.decision_regions(model, X3, y3 > 0, ax=ax) is ax
    lines = contours(ax, filled=False)
    assert [line.levels[0] for line in lines] == [0, -1, 1]
    for line in lines:
        scores = jc.decision_function(model, line.get_paths()[0].vertices)
        np.testing.assert_allclose(scores, line.levels[0], atol=1e-3)
    np.testing.assert_allclose(ax.collections[-1].get_offsets(), X3[model.support], atol=1e-5)


def test_a_linear_svm_gets_margins_on_request(ax):
    X, y = np.array([[0.0, 0], [1, 0], [3, 0], [5, 1]]), [0, 0, 1, 1]
    plot.decision_regions(jc.svm.fit_linear(X, y, C=10)[0], X, y, margins=True, ax=ax)
    assert ax.collections[-1].get_offsets().tolist() == [[1, 0], [3, 0]]


def test_regions_follow_predictions_and_labels_stay_text(X3, y3, ax):
    names = [r"$\nonsense$", "_hidden", "plain"]
    y = np.array(names)[y3]
    model, _ = jc.naive_bayes.fit(X3, y)
    plot.decision_regions(model, X3, y, ax=ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == names
    centres = [[0, 0], [2, 2], [4, 4]]
    inside = [region.get_paths()[0].contains_points(centres) for region in contours(ax, True)]
    np.testing.assert_array_equal(inside, np.eye(3))


def test_a_regression_is_shaded_and_other_widths_are_refused(X3, ax):
    model = jc.linear.LinearModel(np.ones(2), np.zeros(()))
    levels = contours(plot.decision_regions(model, X3, X3.sum(1), ax=ax), True)[0].levels
    assert levels[0] < X3.sum(1).min() and X3.sum(1).max() < levels[-1]
    with pytest.raises(ValueError, match="two features"):
        plot.decision_regions(model, np.ones((3, 3)), ax=ax)


def test_the_last_perceptron_line_is_the_boundary(X3, y3, ax):
    X, y = X3[y3 != 1], y3[y3 != 1]
    model, info = jc.perceptron.fit(X, y, history=True)
    last = plot.perceptron_steps(info, X, y, ax=ax).lines[-1]
    scores = jc.decision_function(model, [last.get_xy1(), last.get_xy2()])
    assert len(ax.lines) > 1 and abs(scores).max() < 1e-4


def test_hidden_units_as_lines_and_as_images(X3, ax):
    network = jc.mlp.Network(
        ([[1.0, 0, 2], [0, 1, -4]], [[1.0], [1], [0]]), ([-1.0, -2, 0], [-1.0])
    )
    vertical, level, _ = plot.hidden_units(network, X3, ax=ax).lines
    np.testing.assert_allclose([vertical.get_xy1()[0], level.get_xy2()[1]], [1, 2])
    image = plot.hidden_units(network, shape=(1, 2), ax=ax).images[0].get_array()
    assert image.compressed().tolist() == [1, 0, 0, 1, 0.5, -1]


def test_training_curves_of_several_fits(ax):
    def info(**history):
        return jc.Info(0, 2, 0, 0, history)

    fits = {"a": info(loss=[3, 2], validation=[4, 3], optimizer_state=None), 0.1: info(loss=[1])}
    lines = plot.training_curves(fits, ax=ax).lines
    assert [line.get_ydata().tolist() for line in lines] == [[3, 2], [4, 3], [1]]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["a", "a validation", "0.1"]
    with pytest.raises(ValueError, match="no curve"):
        plot.training_curves(info(), ax=ax)


@pytest.mark.parametrize("normalise", [False, True])
def test_confusion_matrix_matches_scikit_learn(normalise, ax):
    y, predicted = np.random.default_rng(0).choice([r"$\x$", "b", "c"], (2, 50))
    image = plot.confusion_matrix(y, predicted, normalise=normalise, ax=ax).images[0]
    expected = confusion_matrix(y, predicted, normalize="true" if normalise else None)
    np.testing.assert_allclose(image.get_array(), expected)


@pytest.mark.parametrize("names", [["C"], ["C", "gamma"], ["C", "gamma", "degree"]])
def test_the_heat_map_frames_the_best_point(names, ax):
    scores = np.full((*(3, 2, 2)[: len(names)], 5), 0.5)
    scores[0], scores[(2, 1, 1)[: len(names)]] = np.nan, 0.9
    grid = dict(zip(names, [[0.1, 1.0, 10.0], [1 / 3, 2.0], [2, 3]], strict=False))
    plot.grid_search(jc.selection.GridSearch(grid, scores), ax=ax)
    assert ax.images[0].get_array()[2, -1] == pytest.approx(0.9)
    assert tuple(ax.patches[0].get_center()) == (len(names) > 1, 2)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["0.1", "1", "10"]
