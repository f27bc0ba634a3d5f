"""Write a saved model of each kind that `saved/` lacks: python -m tests.io.make_saved

A file that is there is never rewritten, because later releases must keep opening it. Each holds a
model, some rows, and the predictions and scores that the model gave them when it was saved.
"""

import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import jax
import numpy as np

import jaxclf as jc
from jaxclf.io.columns import Columns
from jaxclf.io.csv_text import parse_table
from jaxclf.preprocessing.targets import ScaledTargets

FOLDER = Path(__file__).with_name("saved")
CSV = "size,coat,kind\n1,fur,NA\n,fur,NA\n5,skin,None\n6,,None\n"

codes = np.arange(24) % 3
X = np.random.default_rng(0).normal(size=(24, 2)) + 2 * codes[:, None]
three, two = np.array(["c", "a", "b"])[codes], codes > 0
key = jax.random.key(0)


def cauchy(scale, x, z):
    return 1 / (1 + ((x - z) ** 2).sum() / scale)


def own_fit(X, y, **options):
    return jc.linear.fit_logistic(X, y, **options)


def imported():
    with TemporaryDirectory() as folder:
        model, _ = jc.multiclass.one_vs_one(jc.svm.fit)(X, codes)
        jc.io.save_libsvm(Path(folder, "model"), model, order=[2, 0, 1])
        return jc.io.load_libsvm(Path(folder, "model")), None


def from_csv():
    table = parse_table(CSV, "animals.csv")
    columns = Columns.learn(table, "kind")
    model, info = jc.svm.fit(columns.encode(table), table.cells["kind"].to_numpy(str), C=10.0)
    return jc.io.FileModel(model, columns), info


def many_rows():
    """1,400 rows of few distinct values, and labels that make nearly all support vectors."""
    random = np.random.default_rng(0)
    return random.integers(3, size=(1400, 2)).astype(np.float32), np.arange(1400) % 2


def traced():
    rows, labels = many_rows()
    return jax.jit(lambda rows: jc.svm.fit(rows, labels))(rows)


def composed_kernel():
    k = jc.kernels
    return k.Laplacian([0.5, 0.2]) * k.Polynomial(2, 0.1) + 0.1 * k.Linear() + k.Sigmoid(0.01)


FITS = {
    "svm": lambda: jc.svm.fit(X, two),
    "svm-merged": lambda: jc.svm.fit(*many_rows()),
    "svm-traced": traced,
    "svm-float64": lambda: jc.svm.fit(X, two, kernel=jc.kernels.RBF(1e-3), C=1e5),
    "svm-composed-kernel": lambda: jc.svm.fit(X, two, kernel=composed_kernel()),
    "svm-own-kernel": lambda: jc.svm.fit(X, two, kernel=jc.kernels.from_function(cauchy, 2.0)),
    "svm-precomputed": lambda: jc.svm.fit(X @ X.T, two, kernel=jc.kernels.Precomputed()),
    "svm-regression": lambda: jc.svm.fit_regression(X, X[:, 0] ** 2),
    "svm-one-class": lambda: jc.svm.fit_one_class(X),
    "svm-crammer-singer": lambda: jc.svm.fit_crammer_singer(X, three, kernel=jc.kernels.RBF(0.5)),
    "one-vs-one": lambda: jc.multiclass.one_vs_one(jc.svm.fit)(X, three),
    "one-vs-one-many": lambda: jc.multiclass.one_vs_one(jc.svm.fit)(X, np.arange(24) % 13),
    "one-vs-rest": lambda: jc.multiclass.one_vs_rest(jc.svm.fit_linear)(X, three),
    "one-vs-rest-own-fit": lambda: jc.multiclass.one_vs_rest(own_fit)(X, three),
    "calibrated": lambda: jc.calibrate(jc.multiclass.one_vs_one(jc.svm.fit))(X, three),
    "nystrom": lambda: jc.approximate.nystrom(jc.linear.fit_least_squares, 8, key=key)(X, three),
    "fourier": lambda: jc.approximate.fourier(jc.linear.fit_least_squares, 8, key=key)(X, three),
    "logistic": lambda: jc.linear.fit_logistic(X, three),
    "perceptron": lambda: jc.perceptron.fit(X, three, epochs=5),
    "naive-bayes": lambda: jc.naive_bayes.fit(X, three),
    "naive-bayes-constant": lambda: jc.naive_bayes.fit(X * np.c_[two, np.ones(24)], three),
    "tree": lambda: jc.tree.fit(X, three),
    "mlp": lambda: jc.mlp.fit(X, three, key=key, hidden=(4, 3), epochs=20),
    "svm-merged-layout": lambda: jc.svm.fit(*many_rows()),
    "svm-sorted-layout": traced,
    "one-vs-one-pairwise-layout": lambda: jc.multiclass.one_vs_one(jc.svm.fit)(
        X, np.arange(24) % 13
    ),
    "svm-own-kernel-integers": lambda: jc.svm.fit(
        np.int32(X), two, kernel=jc.kernels.from_function(cauchy, 2)
    ),
    "libsvm": imported,
    "csv": from_csv,
    "standardised": lambda: jc.standardize(jc.svm.fit)(
        X, two, kernel=jc.kernels.Matern(0.3) + jc.kernels.Cosine() * jc.kernels.ChiSquared(0.1)
    ),
    "kernel-logistic": lambda: jc.linear.fit_logistic(X, three, kernel=jc.kernels.RBF(0.5)),
    "multilabel": lambda: jc.multiclass.one_vs_rest(jc.svm.fit)(X, X > 2),
    "scaled-targets": lambda: ScaledTargets(jc.svm.fit_nu_regression)(X, 1e4 * X[:, 0]),
}


def evaluate(model, rows):
    """The predictions and the scores; `rows` is the text of a CSV file for a model of one."""
    if isinstance(rows, str):
        model, rows = model.model, model.layout.encode(parse_table(rows, "rows"))
    return jc.predict(model, rows), jc.decision_function(model, rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore", jc.ConvergenceWarning)
    FOLDER.mkdir(exist_ok=True)
    for name, fit in FITS.items():
        if not (path := FOLDER / f"{name}.model").exists():
            model, _ = fit()
            rows = {"csv": CSV, "svm-precomputed": X[:8] @ X.T}.get(name, X[:8])
            jc.save(path, (model, rows, *evaluate(model, rows)))
            print(path.name)
