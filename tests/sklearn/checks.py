"""scikit-learn's estimator checks, as a decorator for `test_...(estimator, check)`."""

from sklearn.utils.estimator_checks import parametrize_with_checks

#: These compare scores to 1e-7, which a float32 solver that stops at a tolerance cannot meet.
WEIGHT_EQUIVALENCE = dict.fromkeys(
    [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")],
    "weights equal repeated rows only to the solver's tolerance",
)


def estimator_checks(*estimators, expected=None):
    """`expected` maps a check's name to why it fails: no more of them than scikit-learn's class."""
    return parametrize_with_checks(
        list(estimators), expected_failed_checks=lambda _: expected or {}
    )
