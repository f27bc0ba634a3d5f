"""Estimators with scikit-learn's parameters and attributes. The jaxclf model is in `model_`."""

import importlib

_MODULES = {
    "DecisionTreeClassifier": "tree",
    "GaussianNB": "naive_bayes",
    "LinearSVC": "linear",
    "LogisticRegression": "linear",
    "MLPClassifier": "mlp",
    "MLPRegressor": "mlp",
    "NuSVC": "svm",
    "OneClassSVM": "svm",
    "Perceptron": "perceptron",
    "SVC": "svm",
    "SVR": "svm",
}

__all__ = list(_MODULES)


def __getattr__(name: str) -> type:
    """Import an estimator on first use."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
