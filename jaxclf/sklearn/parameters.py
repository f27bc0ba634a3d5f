"""The values that the estimators' parameters may take. A name means the same in all of them."""

import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

__all__ = ["NONE", "NON_NEGATIVE", "RULES", "ParameterError", "Rule", "check", "count", "one_of"]


class ParameterError(ValueError, TypeError):
    """Both kinds at once, as scikit-learn's error for a parameter is."""


class Rule(NamedTuple):
    """A test of a value, and the words for what passes it. `a | b` allows either."""

    allows: Callable[[Any], Any]
    wanted: str

    def __or__(self, other: Rule) -> Rule:
        return Rule(
            lambda value: self.allows(value) or other.allows(value),
            f"{self.wanted} or {other.wanted}",
        )


def one_of(*words: str) -> Rule:
    return Rule(lambda v: isinstance(v, str) and v in words, " or ".join(map(repr, words)))


def count(least: int) -> Rule:
    return Rule(
        lambda v: isinstance(v, numbers.Integral) and int(v) >= least,
        f"an integer of at least {least}",
    )


def _real(interval: str) -> Rule:
    """From an interval such as "(0, 1]"."""
    low, high = map(float, interval[1:-1].split(","))
    ends = [low] * (interval[0] == "[") + [high] * (interval[-1] == "]")
    return Rule(
        lambda v: isinstance(v, numbers.Real) and (low < float(v) < high or v in ends),
        f"a number in {interval}",
    )


def _instance(wanted: str, *kinds: type) -> Rule:
    return Rule(lambda value: isinstance(value, kinds), wanted)


def _are_widths(value: Any) -> bool:
    widths = value if np.iterable(value) else [value]
    return all(map(count(1).allows, widths))


NONE = Rule(lambda value: value is None, "None")
NON_NEGATIVE, _POSITIVE = _real("[0, inf)"), _real("(0, inf)")
_SHARE, _BELOW_ONE = _real("[0, 1]"), _real("[0, 1)")
_FLAG = _instance("a boolean", bool, np.bool_)
_ARRAY = Rule(lambda value: np.iterable(value) and not isinstance(value, str), "an array")
_INFINITE = Rule(lambda value: isinstance(value, float) and value == math.inf, "inf")

#: By name. An estimator's `_rules` add to these, and override them.
RULES: Mapping[str, Rule] = {
    "C": _real("(0, inf]"),
    "activation": one_of("identity", "logistic", "tanh", "relu"),
    "alpha": NON_NEGATIVE,
    "batch_size": one_of("auto") | count(1),
    "beta_1": _BELOW_ONE,
    "beta_2": _BELOW_ONE,
    "break_ties": _FLAG,
    "cache_size": _POSITIVE,
    "ccp_alpha": NON_NEGATIVE,
    "class_weight": one_of("balanced") | _instance("a dict", dict) | NONE,
    "coef0": _real("(-inf, inf)"),
    "criterion": one_of("gini", "entropy", "log_loss"),
    "decision_function_shape": one_of("ovr", "ovo"),
    "degree": count(0),
    "dual": _FLAG | one_of("auto", "deprecated"),
    "early_stopping": _FLAG,
    "epsilon": NON_NEGATIVE,
    "eta0": _POSITIVE,
    "fit_intercept": _FLAG,
    "gamma": one_of("scale", "auto") | NON_NEGATIVE,
    "hidden_layer_sizes": Rule(_are_widths, "one or more positive integers"),
    "kernel": one_of("linear", "poly", "rbf", "sigmoid", "precomputed")
    | Rule(callable, "a function"),
    "l1_ratio": _SHARE,
    "learning_rate_init": _POSITIVE,
    "max_depth": count(1) | NONE,
    "max_iter": count(1),
    "max_leaf_nodes": count(2) | NONE,
    "min_impurity_decrease": NON_NEGATIVE,
    "min_samples_leaf": count(1) | _real("(0, 1)"),
    "min_samples_split": count(2)
    | Rule(
        lambda v: not isinstance(v, numbers.Integral) and _real("(0, 1]").allows(v),
        "a fraction in (0, 1]",
    ),
    "min_weight_fraction_leaf": _real("[0, 0.5]"),
    "momentum": _SHARE,
    "multi_class": one_of("ovr", "crammer_singer"),
    "n_iter_no_change": count(1) | _INFINITE,
    "n_jobs": _instance("an integer", numbers.Integral) | NONE,
    "nesterovs_momentum": _FLAG,
    "nu": _real("(0, 1]"),
    "power_t": NON_NEGATIVE,
    "priors": _ARRAY | NONE,
    "probability": _FLAG | one_of("deprecated"),
    "random_state": count(0) | _instance("a RandomState", np.random.RandomState) | NONE,
    "shrinking": _FLAG,
    "shuffle": _FLAG,
    "tol": _POSITIVE,
    "validation_fraction": _BELOW_ONE,
    "var_smoothing": NON_NEGATIVE,
    "verbose": count(0) | _FLAG,
    "warm_start": _FLAG,
}


def check(owner: str, values: Mapping[str, Any], rules: Mapping[str, Rule]) -> None:
    """Raise unless each of `values` that has a rule meets it."""
    for name, value in values.items():
        if name in rules and not rules[name].allows(value):
            raise ParameterError(
                f"The {name!r} parameter of {owner} must be {rules[name].wanted}, but is {value!r}."
            )
