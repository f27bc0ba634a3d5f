"""Estimators with scikit-learn's parameters and attributes. The jaxclf model is in `model_`."""

from jaxclf.core.lazy import lazy_names

_MODULES = {
    "DecisionTreeClassifier": "tree",
    "GaussianNB": "naive_bayes",
    "LinearSVC": "linear",
    "LinearSVR": "linear",
    "LogisticRegression": "linear",
    "MLPClassifier": "mlp",
    "MLPRegressor": "mlp",
    "NuSVC": "svm",
    "NuSVR": "svm",
    "OneClassSVM": "svm",
    "Perceptron": "perceptron",
    "SVC": "svm",
    "SVR": "svm",
}

__all__ = list(_MODULES)
__getattr__ = lazy_names(__name__, _MODULES)


def __dir__() -> list[str]:
    return __all__
