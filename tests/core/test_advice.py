import pytest

import jaxclf as jc
from jaxclf.core.advice import caller_has, speaking_for


@pytest.mark.parametrize(
    ("fit", "options", "status", "ending"),
    [
        (jc.svm.fit, {}, "STALLED", "features, or a smaller C"),
        (jc.svm.fit_nu, {}, "STALLED", "features, or a larger nu"),
        (jc.svm.fit_linear, {}, "MAX_STEPS", "raising max_steps"),
        (jc.svm.fit_linear, {"optimizer": "any"}, "MAX_STEPS", "raising epochs"),
        (jc.linear.fit_least_squares, {}, "STALLED", "try scaling the features"),
        (jc.mlp.fit, {}, "DIVERGED", "features, or a lower learning rate in optimizer"),
    ],
)
def test_advice_is_what_the_fit_can_take(fit, options, status, ending):
    with speaking_for(fit.abilities.keywords, fit.abilities.remedies(options)):
        assert jc.Status[status].message.endswith(ending)


def test_the_outermost_caller_names_the_settings():
    declared = jc.svm.fit.abilities
    with caller_has(["-C"]), speaking_for(declared.keywords, declared.remedies({})):
        assert jc.Status.IMPRECISE.message.endswith("features, or a smaller -C")


def test_the_perceptron_is_not_told_to_change_c(X3, y3):
    with pytest.warns(jc.ConvergenceWarning, match=r"features, or a larger patience\.$"):
        jc.perceptron.fit(X3, y3, patience=2)


def test_an_unknown_keyword_is_blamed_on_the_fit_that_was_called(X3, y3):
    with pytest.raises(TypeError, match=r"^fit\(\) got .* 'max_iter'. Did you mean 'max_steps'"):
        jc.multiclass.one_vs_one(jc.svm.fit)(X3, y3, max_iter=5)
