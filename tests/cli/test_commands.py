import csv
import io
import re

import numpy as np
import pytest
from sklearn.svm import SVC

import jaxclf as jc
from jaxclf.cli.recipes import RECIPES

ANIMALS = (
    "size,coat,kind / 1,fur,NA / 1.5,fur,NA / 5,skin,None / 6,skin,None / 9,wool,01 / 14,bark,1"
)
CLASSIFIERS = [name for name, recipe in RECIPES.items() if recipe.task == "classification"]


def accuracy(outcome):
    right, rows = re.search(r"Accuracy: .* \((\d+)/(\d+)\)", outcome.err).groups()
    return int(right) / int(rows)


@pytest.mark.parametrize("model", CLASSIFIERS)
def test_every_classifier_trains_and_predicts(model, jaxclf, blobs, X3, y3):
    assert jaxclf("train", blobs, "-o", "m", "--model", model).out == []
    outcome = jaxclf("predict", "m", blobs)
    labels = np.array(outcome.out, int)
    assert accuracy(outcome) == np.mean(labels == y3) > 0.65
    np.testing.assert_array_equal(jc.predict(jc.load("m"), X3), labels)


def test_regression_and_outliers(jaxclf, blobs, y3):
    jaxclf("train", blobs, "-o", "m", "-m", "svr")
    outcome = jaxclf("predict", "m", blobs)
    error = np.sqrt(np.mean((np.array(outcome.out, float) - y3) ** 2))
    assert float(re.search(r"error: (\S+)", outcome.err)[1]) == pytest.approx(error, rel=1e-4)
    jaxclf("train", blobs, "-o", "m", "-m", "one-class", "--nu", "0.2")
    assert jaxclf("predict", "m", blobs).out.count("-1") == pytest.approx(12, abs=4)


def test_options_reach_the_fit(jaxclf, blobs, X3, y3):
    jaxclf("train", blobs, "-o", "m", "--kernel", "poly", "--degree", 2, "-g", 0.3, "-C", 0.05)
    peer = SVC(kernel="poly", degree=2, gamma=0.3, C=0.05).fit(X3, y3)
    scores = jc.decision_function(jc.load("m"), X3)
    np.testing.assert_array_equal(scores.argmax(1), peer.decision_function(X3).argmax(1))


def test_search_finds_what_the_defaults_miss(jaxclf, write):
    x = np.linspace(0, 1, 60)
    path = write("stripes", " / ".join(f"{i // 10 % 2} 1:{v} 2:0.5" for i, v in enumerate(x)))
    jaxclf("train", path, "-o", "m")
    assert accuracy(jaxclf("predict", "m", path)) < 0.8
    assert "--gamma" in jaxclf("train", path, "-o", "m", "--search").err
    assert accuracy(jaxclf("predict", "m", path)) > 0.9


def test_labels_are_kept_as_typed_and_columns_matched_by_name(jaxclf, write):
    jaxclf("train", write("a.csv", ANIMALS), "-o", "m", "-C", 100)
    assert jaxclf("predict", "m", "a.csv").out == ["NA", "NA", "None", "None", "01", "1"]
    outcome = jaxclf("predict", "m", write("b.csv", "coat,size / bark,14 / scales,1"))
    assert (
        outcome.out == ["1", "NA"] and "'scales'" in outcome.err and "Accuracy" not in outcome.err
    )
    assert "'size'" in jaxclf("predict", "m", write("c.csv", "coat,kind / fur,NA"), fails=True).err
    assert jc.load("m").predict_file("b.csv").tolist() == ["1", "NA"]
    with pytest.raises(TypeError, match="predict_file"):
        jc.predict(jc.load("m"), np.zeros((1, 5)))


def test_a_row_without_a_label_is_predicted_but_not_scored(jaxclf, write):
    path = write("a.csv", ANIMALS + " / 1,fur,")
    assert "Left out 1 row(s)" in jaxclf("train", path, "-o", "m", "-C", 100).err
    outcome = jaxclf("predict", "m", path)
    assert len(outcome.out) == 7 and "(6/6)" in outcome.err


def test_text_from_a_file_stays_one_line_of_text(jaxclf, write):
    path = write("a.csv", 'x,y / 1,"a\nb" / 5,\x1b[31m[bold]c')
    assert "\x1b" not in jaxclf("train", path, "-o", "m").err
    assert jaxclf("predict", "m", path).out == ["a\\nb", "\\x1b[31m[bold]c"]


def test_the_index_base_is_saved(jaxclf, write):
    jaxclf("train", write("a", "1 0:2 1:1 / -1 1:3 2:1"), "-o", "m")
    model = jc.load("m")
    assert model.layout.encode(model.read(write("b", "1 1:3 2:1"))).toarray().tolist() == [
        [0, 3, 1]
    ]
    assert jaxclf("predict", "m", "b").out == ["-1"]


def test_a_wider_file_gets_libsvms_scores_or_names_the_feature(jaxclf, write, blobs, X3, y3):
    wider = write("wider", "0 1:1 2:1 7:0.5 2000000000:-2 / 0 1:3")
    jaxclf("train", blobs, "-o", "m", "-m", "svr", "-g", 0.5)
    near = jc.predict(jc.load("m"), [[1, 1], [3, 0], [1e3, 1e3]])
    expected = near[2] + (near[:2] - near[2]) * np.exp(-0.5 * np.array([4.25, 0]))
    np.testing.assert_allclose(
        np.array(jaxclf("predict", "m", wider).out, float), expected, atol=1e-5
    )
    jaxclf("train", blobs, "-o", "m", "-m", "logistic")
    assert "7, 2000000000" in jaxclf("predict", "m", wider).err


def test_a_model_saved_from_python_is_applied(jaxclf, blobs, X3, y3):
    model, _ = jc.naive_bayes.fit(X3, y3)
    jc.save("m", model)
    assert jaxclf("predict", "m", blobs).out == list(map(str, jc.predict(model, X3)))


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("1 2000000000:1 / -1 1:1", [], "2,000,000,000 features"),
        ("1 1:1 / 2 1:2", ["-t", 0], "here it is --kernel"),
        ("1 1:1 / 2 1:2", ["-w1", 5], "here it is --class-weight"),
        ("1 1:1 / 2 1:2", ["--class-weight", "3=2"], "label among 1, 2"),
        ("1 1:1 / 2 1:2", ["--folds", 2, "--metric", "auc"], "no metric 'auc'"),
        ("1 1:1 / 2 1:2", ["--folds", 2, "--metric", "r2"], "does not apply to a classification"),
        ("1 1:1 / 2 1:2", ["-m", "svr", "--probabilities"], "--probabilities does not apply"),
        ("x,y / 1,a / 2,b", ["-m", "svr"], "needs numbers"),
        ("1 1:1 / 1 1:2", [], "one class"),
        ("1:1 / 1:2", [], "no labels"),
        ("1 1:1 / 2 1:x", [], "line 2"),
        ("1 1:1 / 2 1:2", ["-C", -1], "C must be positive"),
        ("1 1:1 / 2 1:2", ["-C", "much"], "valid"),
        ("1 1:1 / 2 1:2", ["--colour"], "--colour"),
        ("1 1:1 / 2 1:2", ["-m", "forest"], "no model 'forest'"),
        ("1 1:1 / 2 1:2", ["-m", "tree", "-C", 2], "--C does not apply"),
        ("1 1:1 / 2 1:2", ["--degree", 2], "--degree does not apply"),
        ("1 1:1 / 2 1:2", ["-m", "tree", "--depth", 2, "--search"], "--search"),
        ("1 1:1 / 2 1:2", ["--target", "y"], "CSV"),
        ("1 1:1 / 2 1:2", ["--encoding", "klingon"], "klingon"),
        ("x,y / 1,a / two,b / 3,a", [], "row 3, column 'x': 'two'"),
        ("x,y / 1,a / 2,b", ["--target", "z"], "no column 'z'"),
        ("x,y / 1,a / 2,b", ["--libsvm"], "LIBSVM-format data"),
        ("x,y / " + " / ".join(f"{i},{i}.5" for i in range(30)), ["-m", "svm"], "--model svr"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_failure_names_its_cause_and_keeps_the_old_model(text, options, cause, jaxclf, write):
    old = write("m", "the old model")
    err = jaxclf("train", write("data", text), "-o", old, *options, fails=True).err
    assert cause in err.splitlines()[-1]
    assert old.read_text() == "the old model\n"


def test_wrong_paths(jaxclf, blobs, write):
    assert "nowhere: No such file" in jaxclf("train", "nowhere", "-o", "m", fails=True).err
    assert "existing folder" in jaxclf("train", blobs, "-o", "no/m", fails=True).err
    assert "is the data file" in jaxclf("train", blobs, "-o", blobs, fails=True).err
    assert "not a jaxclf model" in jaxclf("predict", blobs, blobs, fails=True).err
    jaxclf("train", blobs, "-o", "m", "-m", "naive-bayes")
    assert "LIBSVM-format data" in jaxclf("predict", "m", write("a.csv", ANIMALS), fails=True).err


def test_compare_prints_a_row_for_each_classifier(jaxclf, blobs):
    rows = [line.split() for line in jaxclf("compare", blobs, "--test", blobs).out[1:-1]]
    assert rows.pop()[:2] == ["baseline", "33.33%"] and [row[0] for row in rows] == CLASSIFIERS
    assert all(float(row[1].rstrip("%")) > 65 for row in rows)


def test_compare_holds_out_rows_of_the_digits(jaxclf):
    outcome = jaxclf("compare", "-m", "svm")
    assert "447 held-out" in outcome.err and 97 < float(outcome.out[1].split()[1].rstrip("%")) < 100


@pytest.mark.parametrize(
    ("name", "test", "options", "least"),
    [
        ("penguins.csv", None, ["--target", "species"], 0.98),
        ("penguins_raw.csv", None, ["--target", "Species"], 0.98),
        ("titanic.csv", None, ["--target", "survived"], 0.82),
        ("titanic.csv", None, [], 0.7),
        ("titanic3.csv", None, ["--target", "survived", "--drop", "boat", "--drop", "body"], 0.8),
        ("a9a.xz", "a9a.t.xz", ["-m", "logistic"], 0.845),
        ("reuters_acq.xz", "reuters_acq.t.xz", [], 0.96),
    ],
)
def test_public_files_need_no_preparation(name, test, options, least, jaxclf, data_folder):
    jaxclf("train", data_folder / name, "-o", "m", *options)
    assert accuracy(jaxclf("predict", "m", data_folder / (test or name))) > least


def test_a_spreadsheets_export_gives_the_same_predictions(jaxclf, data_folder, tmp_path):
    original = data_folder / "penguins_raw.csv"
    text = io.StringIO("\ufeffPalmer penguins, 2007 to 2009\r\n\r\n")
    text.seek(0, io.SEEK_END)
    for row in csv.reader(original.read_text().splitlines()):
        cells = [re.sub(r"^(-?\d+)\.(\d+)$", r"\1,\2", cell) for cell in row]
        csv.writer(text, delimiter=";").writerows([cells, [""] * len(row)])
    (tmp_path / "export.csv").write_bytes(text.getvalue().encode())
    predictions = set()
    for trained_on in (original, "export.csv"):
        jaxclf("train", trained_on, "-o", "m", "--target", "Sex")
        predictions |= {tuple(jaxclf("predict", "m", f).out) for f in (original, "export.csv")}
    assert len(predictions) == 1 and len(predictions.pop()) == 344
