import sys

import pytest

from experiments import first_calls, scripts, shapes

pytestmark = pytest.mark.slow


def test_a_script_gives_scikit_learns_result_with_our_estimators():
    (result,) = scripts.main(["one_class", "--runs", "1"])
    assert result["quality"]["jaxclf"] == pytest.approx(result["quality"]["scikit-learn"], abs=0.01)
    assert result["seconds"].keys() == {"scikit-learn", "jaxclf", "import jax"}


def test_a_first_call_is_timed_for_each_size():
    results = first_calls.main(["--models", "naive-bayes", "--rows", "40", "80"])
    assert [result["rows"] for result in results] == [40, 80]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_maps_are_counted_as_shapes_go_by():
    results = shapes.main(["--shapes", "2"])
    assert [result["shapes"] for result in results] == [1, 2] and results[0]["maps"] > 100
