import ast
from pathlib import Path

import pytest
from sklearn.base import BaseEstimator
from sklearn.utils import all_estimators

import jaxclf.sklearn
from jaxclf.sklearn import SVC, LogisticRegression, MLPClassifier, NuSVC, Perceptron

PEERS = dict(all_estimators())
estimators = pytest.mark.parametrize("name", jaxclf.sklearn.__all__)


@estimators
def test_nonsense_in_any_parameter_is_refused_by_name(name, X3, y3):
    kind = getattr(jaxclf.sklearn, name)
    for parameter in kind().get_params():
        for nonsense in "L1", -2.5 if parameter != "coef0" else None:
            with pytest.raises(ValueError, match=rf"\b{parameter}\b"):
                kind(**{parameter: nonsense}).fit(X3, y3)


@estimators
def test_scikit_learns_defaults_are_accepted(name, X3, y3):
    estimator = getattr(jaxclf.sklearn, name)(**PEERS[name]().get_params())
    estimator._training_data(X3, y3, None)


def test_nothing_private_of_scikit_learns_is_used():
    nodes = [
        node
        for path in Path(jaxclf.sklearn.__file__).parent.glob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
    ]
    imported = {
        part
        for node in nodes
        if isinstance(node, ast.ImportFrom) and node.module.startswith("sklearn")
        for part in [*node.module.split("."), *(alias.name for alias in node.names)]
    }
    used = {getattr(node, field, "") for node in nodes for field in ("attr", "id", "name")}
    theirs = {*dir(BaseEstimator), "_parameter_constraints"}
    assert not [n for n in imported | (used & theirs) if n.startswith("_") and n[-2:] != "__"]


@pytest.mark.parametrize(
    ("estimator", "advice"),
    [
        (SVC(max_iter=2), "or raising max_iter"),
        (NuSVC(max_iter=2), "or raising max_iter"),
        (LogisticRegression(max_iter=1), "or raising max_iter"),
        (MLPClassifier(max_iter=2), "or raising max_iter"),
        (Perceptron(), "features, or a larger n_iter_no_change"),
    ],
)
def test_advice_names_the_estimators_own_parameters(estimator, advice, X3, y3):
    with pytest.warns(UserWarning, match=rf"{advice}\.$"):
        estimator.fit(X3, y3)
