import lzma
import shutil
import subprocess

import jax
import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file

import jaxclf as jc
from jaxclf.cli.app import run
from jaxclf.io import load_libsvm, save_libsvm

needs_libsvm = pytest.mark.skipif(not shutil.which("svm-train"), reason="needs LIBSVM's tools")

TWO = """svm_type c_svc
kernel_type linear
nr_class 2
total_sv 2
rho 2
label {}
nr_sv 1 1
SV
0.5 1:3
-0.5 1:1
"""
# With no weight on any vector, 7 beats 2, 4 beats 7 and 2 beats 4.
CYCLE = """svm_type c_svc
kernel_type rbf
gamma 1
nr_class 3
total_sv 3
rho -1 5 -9
label 7 2 4
nr_sv 1 1 1
SV
0 0 1:1
0 0 1:2
0 0 1:3
"""


@pytest.fixture
def loaded(tmp_path):
    def load(text):
        (tmp_path / "model").write_text(text)
        return load_libsvm(tmp_path / "model")

    return load


def svm_predict(data, model):
    subprocess.run(["svm-predict", "-q", data, model, f"{model}.out"], check=True)
    return np.loadtxt(f"{model}.out")


@pytest.mark.parametrize(("first", "second"), [(1, -1), (-1, 1)])
def test_a_score_of_zero_votes_for_the_second_label(first, second, loaded):
    model = loaded(TWO.format(f"{first} {second}"))
    assert jc.predict(model, [[3], [2], [1]]).tolist() == [first, second, second]
    assert jc.decision_function(model, [[3]]) == first


def test_tied_votes_go_to_the_earliest_label(loaded, tmp_path):
    jc.save(tmp_path / "ours", loaded(CYCLE))
    save_libsvm(tmp_path / "theirs", loaded(CYCLE))
    for model in (loaded(CYCLE), jc.load(tmp_path / "ours"), load_libsvm(tmp_path / "theirs")):
        assert model.classes == (2, 4, 7)
        assert jc.predict(model, [[0]]) == 7 and jc.decision_function(model, [[0]]).argmax() == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CYCLE[:60], "truncated"),
        (CYCLE[:-8], "truncated"),
        (CYCLE[:-1], "truncated"),
        (CYCLE.replace("gamma 1\n", ""), "gamma"),
        (CYCLE.replace("gamma 1", "gamma nan"), "gamma"),
        (CYCLE.replace("gamma 1", "gamma -1"), "its gamma is -1"),
        (CYCLE.replace("rho -1 5 -9", "rho 1"), "rho"),
        (CYCLE.replace("label 7 2 4", "label 7 2 2"), "label"),
        (CYCLE.replace("nr_sv 1 1 1", "nr_sv 1 1 2"), "nr_sv"),
        (CYCLE.replace("0 0 1:2", "0 1:2"), "coefficient"),
        (CYCLE.replace("1:3", "2000000000:3"), "2,000,000,000"),
        (CYCLE.replace("rbf", "precomputed"), "precomputed"),
        (CYCLE.replace("c_svc", "other"), "svm_type"),
    ],
)
def test_a_damaged_file_gets_a_message_with_the_cause(text, cause, loaded):
    with pytest.raises(ValueError, match=cause):
        loaded(text)


def test_what_the_format_cannot_hold_is_refused(X3, y3, tmp_path):
    two = y3 > 0
    for (model, _), cause in [
        (jc.svm.fit(X3, np.where(two, "a", "b")), "integer"),
        (jc.svm.fit(X3, two * 2**32), "integer"),
        (jc.svm.fit(X3, two, kernel=jc.kernels.RBF([1.0, 2.0])), "kernel"),
        (jc.multiclass.one_vs_rest(jc.svm.fit)(X3, y3), "one-vs-one"),
        (jc.naive_bayes.fit(X3, y3), "kernel SVM"),
    ]:
        with pytest.raises(ValueError, match=cause):
            save_libsvm(tmp_path / "model", model)


@needs_libsvm
@pytest.mark.parametrize(
    "options",
    ["-t 0", "-t 1 -d 2 -r 1", "-t 2 -b 1", "-t 3 -g 0.01", "-s 1", "-s 2", "-s 3", "-s 4"],
)
def test_every_kind_of_model_goes_both_ways(options, X3, y3, tmp_path):
    train, test, theirs, ours = (str(tmp_path / name) for name in "abcd")
    X = np.random.default_rng(1).normal(2, 2, (100, 2))
    dump_svmlight_file(X3, np.array([7, 2, 4])[y3], train, zero_based=False)
    dump_svmlight_file(X, np.zeros(100), test, zero_based=False)
    subprocess.run(["svm-train", "-q", *options.split(), train, theirs], check=True)
    expected, model = svm_predict(test, theirs), load_libsvm(theirs)
    np.testing.assert_allclose(jc.predict(model, X), expected, atol=1e-9)
    save_libsvm(ours, model)
    np.testing.assert_allclose(svm_predict(test, ours), expected, atol=1e-9)


@needs_libsvm
@pytest.mark.parametrize("model", ["svm", "nu-svm", "svr", "one-class"])
def test_svm_predict_agrees_with_our_fits(model, X3, y3, tmp_path, capsys):
    data, ours, exported = (str(tmp_path / name) for name in "abc")
    dump_svmlight_file(X3 + 100, np.array([7, 2, 4])[y3], data, zero_based=True)
    assert run(["train", data, "-m", model, "-o", ours]) == 0
    assert run(["train", data, "-m", model, "-o", exported, "--libsvm"]) == 0
    clear = abs(jc.decision_function(jc.load(ours), X3 + 100)).reshape(60, -1).max(1) > 1e-3
    expected = jc.predict(jc.load(ours), X3 + 100)
    np.testing.assert_allclose(svm_predict(data, exported)[clear], expected[clear], atol=1e-4)
    assert run(["predict", exported, data]) == 0
    again = np.array(capsys.readouterr().out.split(), float)
    np.testing.assert_allclose(again[clear], expected[clear], atol=1e-4)


@needs_libsvm
@pytest.mark.parametrize(
    ("train", "test", "options"),
    [
        ("heart_scale", "heart_scale", ["-c", "1", "-g", str(1 / 13)]),
        ("satimage.scale.xz", "satimage.scale.t.xz", ["-c", "16", "-g", "1"]),
    ],
)
def test_public_data_get_libsvms_labels(train, test, options, data_folder, tmp_path, capsys):
    for name in {train, test}:
        content = (data_folder / name).read_bytes()
        (tmp_path / name[:-3]).write_bytes(lzma.decompress(content) if "xz" in name else content)
    train, test, theirs, ours = (str(tmp_path / n) for n in (train[:-3], test[:-3], "a", "b"))
    subprocess.run(["svm-train", "-q", *options, train, theirs], check=True)
    expected = svm_predict(test, theirs)
    assert run(["predict", theirs, test]) == 0
    np.testing.assert_array_equal(np.array(capsys.readouterr().out.split(), int), expected)
    assert run(["train", train, "-o", ours, "--libsvm", *options]) == 0
    np.testing.assert_array_equal(svm_predict(test, ours), expected)


def test_one_far_index_costs_only_its_entry(tmp_path):
    head = (
        "svm_type c_svc|kernel_type rbf|gamma 0.5|nr_class 2|total_sv 2|rho 0|label 1 -1|nr_sv 1 1"
    )
    (tmp_path / "m").write_text(f"{head}|SV|1 1:1|-1 9000000:1|".replace("|", "\n"))
    (tmp_path / "rows").write_text("1 1:1\n-1 9000000:1\n")
    model = jc.io.load_libsvm(tmp_path / "m")
    assert sum(leaf.size for leaf in jax.tree.leaves(model)) < 2000
    scores = jc.decision_function(*model.encoded(model.read(tmp_path / "rows")))
    np.testing.assert_allclose(scores, np.array([1, -1]) * (1 - np.exp(-1)))
