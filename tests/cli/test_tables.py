"""Regression, imbalance, probabilities and pipes at the command line."""

import csv
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, f1_score
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC

import jaxclf as jc
from jaxclf.cli.recipes import RECIPES

RNG = np.random.default_rng(0)
AREA, AGE = RNG.uniform(40, 200, 60), RNG.uniform(0, 80, 60)
PRICE = np.round(3000 * AREA - 900 * AGE + RNG.normal(0, 9000, 60), -2)


def number(pattern, text):
    return float(re.search(pattern, text)[1])


@pytest.fixture
def houses(write):
    rows = (f'{a:.1f} m²,{b:.1f},"${p:,.0f}"' for a, b, p in zip(AREA, AGE, PRICE, strict=True))
    return write("houses.csv", " / ".join(["area,age,price", *rows]))


@pytest.fixture
def rare(write):
    """A class of 6% that overlaps the other, and the labels."""
    y = np.where(np.arange(200) < 12, "yes", "no")
    x = np.random.default_rng(1).normal(size=200) + (y == "yes")
    rows = (f"={i}+1,{value},{label}" for i, (value, label) in enumerate(zip(x, y, strict=True)))
    return write("rare.csv", " / ".join(["name,x,y", *rows])), y


def test_prices_are_a_regression_whose_unit_does_not_matter(jaxclf, houses, write):
    assert "A regression" in jaxclf("train", houses, "-o", "m").err
    outcome = jaxclf("predict", "m", houses)
    dollars = np.array(outcome.out, float)
    assert number(r"R² (\S+)", outcome.err) > 0.95
    assert number(r"Baseline: (\S+),", outcome.err) == pytest.approx(PRICE.std(), rel=1e-5)
    rows = (f"{a:.1f},{b:.1f},{p / 1e9}" for a, b, p in zip(AREA, AGE, PRICE, strict=True))
    jaxclf(
        "train", write("small.csv", " / ".join(["area,age,price", *rows])), "-o", "m", "-m", "svr"
    )
    np.testing.assert_allclose(
        1e9 * np.array(jaxclf("predict", "m", "small.csv").out, float), dollars, 1e-3
    )


def test_compare_fits_each_regression(jaxclf, houses):
    rows = [line.split() for line in jaxclf("compare", houses).out[1:-1]]
    names = [name for name, recipe in RECIPES.items() if recipe.task == "regression"]
    assert [row[0] for row in rows] == [*names, "baseline"]
    assert all(float(row[2]) > 0.8 for row in rows[:-1]) and float(rows[-1][2]) == 0


def test_many_numbered_classes_stay_classes(jaxclf, write):
    path = write(
        "a.csv", " / ".join(["x,y", *(f"{i % 25 + i / 1000},{i % 25}" for i in range(75))])
    )
    assert "25 classes" in jaxclf("train", path, "-o", "m", "-m", "naive-bayes").err


def test_a_rare_class_shows_in_the_report_and_can_be_weighted(jaxclf, rare):
    path, y = rare
    report = jaxclf("train", path, "--folds", 5).err
    assert "Baseline: 94.00%" in report and "Recall: yes 0.00% (0/12)" in report
    assert os.listdir() == ["rare.csv"]
    for options in ["balanced"], [f"yes={188 / 12}", "-C", 100 / 188, "--probabilities"]:
        jaxclf("train", path, "-o", "m", "--class-weight", *options)
        outcome = jaxclf("predict", "m", path, "--metric", "f1")
        assert balanced_accuracy_score(y, outcome.out) > 0.65
        expected = f1_score(y, outcome.out, pos_label="yes")
        assert number(r"f1: (\S+)", outcome.err) == pytest.approx(expected, abs=1e-4)


def test_probabilities_and_kept_columns_are_a_csv_that_stays_text(jaxclf, rare, write):
    jaxclf("train", rare[0], "-o", "m")
    assert "--probabilities" in jaxclf("predict", "m", rare[0], "--probabilities", fails=True).err
    jaxclf("train", rare[0], "-o", "m", "--probabilities")
    lines = jaxclf("predict", "m", rare[0], "--probabilities", "--keep", "name").out
    names, *rows = csv.reader(lines)
    assert names == ["name", "prediction", "no", "yes"] and rows[3][0] == "'=3+1"
    shares = np.array([row[2:] for row in rows], float)
    np.testing.assert_allclose(shares.sum(1), 1, 1e-6)
    assert shares[:, 1].mean() == pytest.approx(0.06, abs=0.02)
    jaxclf("train", write("b.csv", "x,y / 1.5,@a / 2.5,-1"), "-o", "m", "-m", "naive-bayes")
    assert jaxclf("predict", "m", "b.csv", "--probabilities").out[0] == "prediction,-1,'@a"


def test_a_search_goes_past_the_edge_of_its_grid(jaxclf, write):
    x = np.linspace(-1, 1, 40)
    path = write("tiny", " / ".join(f"{2 * value} 1:{value / 1e3}" for value in x))
    assert (
        number(r"--ridge (\S+):", jaxclf("train", path, "-o", "m", "-m", "ridge", "--search").err)
        < 1e-5
    )


def test_compare_tunes_names_strange_labels_and_gives_fitting_advice(jaxclf, rare, write):
    options = "-m", "logistic", "-m", "perceptron", "--metric", "roc_auc"
    outcome = jaxclf("compare", rare[0], *options, "--search")
    assert "logistic: --C" in outcome.err and "Recall yes" in outcome.out[0]
    assert "scaling" not in outcome.err and "did not converge" in outcome.err
    other = write("other.csv", "x,y / 0.5,no. / 1.5,yes.")
    assert "'no.', 'yes.'" in jaxclf("compare", rare[0], "--test", other, fails=True).err


def test_scale_is_svm_scales_and_is_stored(jaxclf, write, X3, y3):
    X = X3 * [1000, 1]
    path = write("raw", " / ".join(f"{y} 1:{a} 2:{b}" for (a, b), y in zip(X, y3, strict=True)))
    jaxclf("train", path, "-o", "m", "--scale")
    scaled = MinMaxScaler((-1, 1)).fit_transform(X)
    expected = SVC().fit(scaled, y3).decision_function(scaled)
    np.testing.assert_allclose(jc.decision_function(jc.load("m"), X), expected, atol=2e-3)
    assert jaxclf("predict", "m", path).out == list(map(str, expected.argmax(1)))


def test_predict_reads_a_file_like_the_training_file_and_a_plain_one(jaxclf, tmp_path, write):
    text = "größe§when§y\n1.234§01/02/2024§a\n5.678§03/04/2024§b\n"
    (tmp_path / "a.csv").write_bytes(text.encode("cp1252"))
    options = "--encoding", "cp1252", "--separator", "§", "--decimal", ",", "--dates", "day-first"
    jaxclf("train", "a.csv", "-o", "m", "-m", "naive-bayes", *options)
    assert jaxclf("predict", "m", "a.csv").out == ["a", "b"]
    assert jaxclf("predict", "m", write("b.csv", "größe,when / 5678.0,2024-04-03")).out == ["b"]


def test_a_model_comes_through_a_pipe_and_liblinears_is_named(jaxclf, blobs, write, tmp_path):
    jaxclf("train", blobs, "-o", "m", "--libsvm")
    reader, writer = os.pipe()
    os.write(writer, (tmp_path / "m").read_bytes())
    os.close(writer)
    assert jaxclf("predict", f"/dev/fd/{reader}", blobs).out == jaxclf("predict", "m", blobs).out
    os.close(reader)
    linear = write("linear", "solver_type L2R_LR / nr_class 2 / w / 0.5")
    assert "LIBLINEAR" in jaxclf("predict", linear, blobs, fails=True).err


@pytest.mark.skipif(not shutil.which("svm-train"), reason="needs LIBSVM's programs")
@pytest.mark.parametrize("count", [2, 4])
@pytest.mark.parametrize("trainer", ["jaxclf", "svm-train"])
def test_probabilities_go_both_ways_with_libsvm(trainer, count, jaxclf, write, tmp_path):
    y = np.resize([7, 2, 9, 4][:count], 80)
    X = np.random.default_rng(2).normal(size=(80, 2)) + y[:, None] / 3
    path = write("data", " / ".join(f"{c} 1:{a} 2:{b}" for (a, b), c in zip(X, y, strict=True)))
    if trainer == "jaxclf":
        jaxclf("train", path, "-o", "m", "--libsvm", "--probabilities")
    else:
        subprocess.run(["svm-train", "-q", "-b", "1", path, "m"], check=True)
    subprocess.run(["svm-predict", "-q", "-b", "1", path, "m", "out"], check=True)
    order = np.argsort(np.array((tmp_path / "out").read_text().split()[1 : count + 1], int))
    theirs = np.loadtxt("out", skiprows=1)[:, 1:][:, order]

    def ours():
        return np.loadtxt(jaxclf("predict", "m", path, "--probabilities").out[1:], delimiter=",")[
            :, 1:
        ]

    np.testing.assert_allclose(ours(), theirs, atol=2e-6)
    if trainer == "jaxclf":  # LIBSVM ends its coupling early, and we do not.
        jaxclf("train", path, "-o", "m", "--probabilities")
        np.testing.assert_allclose(ours(), theirs, atol=1e-5 if count == 2 else 3e-3)


@pytest.mark.skipif(not shutil.which("svm-train"), reason="needs LIBSVM's programs")
def test_nu_regressions_go_both_ways_with_libsvm(jaxclf, blobs):
    jaxclf("train", blobs, "-o", "ours", "--libsvm", "-m", "nu-svr", "-g", 0.5, "--nu", 0.3)
    subprocess.run(
        ["svm-train", "-q", "-s", "4", "-g", "0.5", "-n", "0.3", blobs, "theirs"], check=True
    )
    subprocess.run(["svm-predict", "-q", blobs, "ours", "out"], check=True)
    ours = np.array(jaxclf("predict", "theirs", blobs).out, float)
    np.testing.assert_allclose(ours, np.loadtxt("out"), atol=5e-3)
