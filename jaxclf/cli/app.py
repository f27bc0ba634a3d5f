"""The commands and their options. Each imports its work late, so that `--help` is quick."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from jaxclf.cli.recipes import RECIPES
from jaxclf.cli.terminal import notes, say

__all__ = ["run"]

app = typer.Typer(
    add_completion=False,
    help="Train, apply and compare models on tables and LIBSVM-format files.",
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _option(panel: str, text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, show_default=False)


_FILES, _MODEL, _JUDGING = "Reading files", "The model", "Measuring"
_DATA = "CSV, LIBSVM format, .parquet, .xlsx, .arff or .jsonl; - is standard input."
#: Our options for those of svm-train that we lack.
_FROM_SVM_TRAIN = {
    "-s": "--model",
    "-t": "--kernel",
    "-d": "--degree",
    "-r": "--coef0",
    "-n": "--nu",
    "-p": "--epsilon",
    "-e": "--tol",
    "-b": "--probabilities",
    "-w": "--class-weight",
    "-v": "--folds",
}

Target = Annotated[str | None, _option(_FILES, "The column to predict. Default: the last.")]
Drop = Annotated[list[str] | None, _option(_FILES, "A column to leave out; repeatable.")]
Text = Annotated[list[str] | None, _option(_FILES, "A column of categories; repeatable.")]
Number = Annotated[list[str] | None, _option(_FILES, "A column of numbers; repeatable.")]
Dates = Annotated[
    Literal["day-first", "month-first"] | None, _option(_FILES, "Of 01/02/2024. Default: found.")
]
Scale = Annotated[bool, _option(_FILES, "Scale LIBSVM-format features to [-1, 1].", "--scale")]
Task = Annotated[
    Literal["classification", "regression"] | None, _option(_MODEL, "Default: from the target.")
]
ClassWeight = Annotated[
    list[str] | None, _option(_MODEL, "balanced; or LABEL=WEIGHT, which is repeatable.")
]
Search = Annotated[bool, _option(_MODEL, "Choose the settings by cross-validation.", "--search")]
Metric = Annotated[
    str | None,
    _option(_JUDGING, "By scikit-learn's name, such as f1, roc_auc or balanced_accuracy."),
]
Encoding = Annotated[str | None, _option(_FILES, "The text encoding. Default: utf-8.")]
Separator = Annotated[str | None, _option(_FILES, "The CSV separator. Default: found.")]
Decimal = Annotated[str | None, _option(_FILES, "The decimal mark, . or , Default: found.")]
Header = Annotated[int | None, _option(_FILES, "The row of names; 0 if none. Default: found.")]
Cost = Annotated[
    float | None, _option(_MODEL, "The cost of errors. Default: 1.", "-C", "-c", "--C")
]
Gamma = Annotated[
    float | None,
    _option(_MODEL, "The kernel's gamma. Default: from the variance.", "-g", "--gamma"),
]
Kernel = Literal["rbf", "linear", "poly", "sigmoid", "laplacian"]


@app.command()
def train(
    file: Annotated[Path, typer.Argument(help=_DATA)],
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="The model file to write.")
    ] = None,
    libsvm: Annotated[bool, typer.Option("--libsvm", help="Write LIBSVM's model format.")] = False,
    model: Annotated[
        str | None, _option(_MODEL, f"{', '.join(RECIPES)}. Default: svm or svr.", "-m", "--model")
    ] = None,
    task: Task = None,
    search: Search = False,
    class_weight: ClassWeight = None,
    probabilities: Annotated[bool, _option(_MODEL, "Calibrate it.", "--probabilities")] = False,
    folds: Annotated[int | None, _option(_JUDGING, "Cross-validate in so many folds.")] = None,
    metric: Metric = None,
    C: Cost = None,
    gamma: Gamma = None,
    kernel: Annotated[Kernel | None, _option(_MODEL, "Default: rbf.")] = None,
    degree: Annotated[int | None, _option(_MODEL, "Of the poly kernel. Default: 3.")] = None,
    coef0: Annotated[float | None, _option(_MODEL, "Of poly and sigmoid. Default: 0.")] = None,
    nu: Annotated[float | None, _option(_MODEL, "Of nu-* and one-class. Default: 0.5.")] = None,
    epsilon: Annotated[float | None, _option(_MODEL, "The error that svr ignores.")] = None,
    ridge: Annotated[float | None, _option(_MODEL, "The penalty of least squares or mlp.")] = None,
    smoothing: Annotated[float | None, _option(_MODEL, "Of naive-bayes.")] = None,
    tol: Annotated[float | None, _option(_MODEL, "Of the kernel SVMs. Default: 0.001.")] = None,
    depth: Annotated[int | None, _option(_MODEL, "The tree's greatest depth.")] = None,
    hidden: Annotated[
        list[int] | None, _option(_MODEL, "An mlp layer's width; repeatable.")
    ] = None,
    epochs: Annotated[int | None, _option(_MODEL, "Of perceptron and mlp.")] = None,
    seed: Annotated[int | None, _option(_MODEL, "Of perceptron and mlp. Default: 0.")] = None,
    target: Target = None,
    drop: Drop = None,
    text: Text = None,
    number: Number = None,
    scale: Scale = False,
    encoding: Encoding = None,
    separator: Separator = None,
    decimal: Decimal = None,
    header: Header = None,
    dates: Dates = None,
) -> None:
    """Fit a model to FILE, and save it with all that is needed to read new files."""
    from jaxclf.cli.examples import Selection
    from jaxclf.cli.train import Training, train_file

    settings = _given(C=C, gamma=gamma, kernel=kernel, degree=degree, coef0=coef0, nu=nu)
    settings |= _given(epsilon=epsilon, depth=depth, hidden=hidden, epochs=epochs, seed=seed)
    settings |= _given(ridge=ridge, smoothing=smoothing, tol=tol)
    dialect = _given(encoding=encoding, separator=separator, decimal=decimal, header=header)
    dialect |= _given(dates=dates)
    selection = Selection(target, drop or [], text or [], number or [])
    extras = class_weight or [], scale, probabilities
    options = Training(output, libsvm, task, search, folds, metric, *extras)
    train_file(_source(file), model, settings, selection, dialect, options)


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(help="A model file of jaxclf's or of LIBSVM's.")],
    file: Annotated[Path, typer.Argument(help=_DATA)],
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Write a CSV with a column for each class.")
    ] = False,
    keep: Annotated[
        list[str] | None, typer.Option(help="Write a CSV that has this column too; repeatable.")
    ] = None,
    metric: Metric = None,
    encoding: Encoding = None,
    separator: Separator = None,
    decimal: Decimal = None,
    header: Header = None,
    dates: Dates = None,
) -> None:
    """Print a prediction for each row of FILE. If it has targets, report on standard error."""
    from jaxclf.cli.predict import predict_file

    dialect = _given(encoding=encoding, separator=separator, decimal=decimal, header=header)
    dialect |= _given(dates=dates)
    predict_file(_source(model), _source(file), dialect, keep or [], probabilities, metric)


@app.command()
def compare(
    file: Annotated[Path | None, typer.Argument(help=f"{_DATA} Default: 8x8 digits.")] = None,
    test: Annotated[
        Path | None, typer.Option(help="The held-out rows. Default: a quarter of FILE.")
    ] = None,
    model: Annotated[
        list[str] | None, _option(_MODEL, "Fit only this model; repeatable.", "-m", "--model")
    ] = None,
    task: Task = None,
    search: Search = False,
    class_weight: ClassWeight = None,
    metric: Metric = None,
    C: Cost = None,
    gamma: Gamma = None,
    target: Target = None,
    drop: Drop = None,
    text: Text = None,
    number: Number = None,
    scale: Scale = False,
    encoding: Encoding = None,
    separator: Separator = None,
    decimal: Decimal = None,
    header: Header = None,
    dates: Dates = None,
) -> None:
    """Fit each classifier or regression, and print its held-out results and its times."""
    from jaxclf.cli.compare import Comparison, compare_models
    from jaxclf.cli.examples import Selection

    dialect = _given(encoding=encoding, separator=separator, decimal=decimal, header=header)
    dialect |= _given(dates=dates)
    selection = Selection(target, drop or [], text or [], number or [])
    options = Comparison(test and _source(test), task, search, metric, class_weight or [], scale)
    compare_models(
        file and _source(file), model, _given(C=C, gamma=gamma), selection, dialect, options
    )


def _source(path: Path) -> Path:
    return Path("/dev/stdin") if str(path) == "-" else path


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def run(arguments: list[str]) -> int:
    """Run one command and give its exit status. An error is one line on standard error."""
    try:
        with notes():
            return app(arguments or ["--help"], prog_name="jaxclf", standalone_mode=False) or 0
    except OSError as error:
        say(f"error: {error.filename}: {error.strerror}." if error.filename else f"error: {error}")
    except MemoryError as error:
        say(f"error: Out of memory. {error}")
    except Exception as error:
        if os.environ.get("JAXCLF_TRACEBACK"):
            raise
        message = error.format_message() if hasattr(error, "format_message") else str(error)
        if ours := _FROM_SVM_TRAIN.get(flag := getattr(error, "option_name", "")[:2]):
            message = (
                f"{flag} is svm-train's option; here it is {ours}. "
                'The rest are in docs/command-line.md, under "From svm-train".'
            )
        say(f"error: {' '.join(message.splitlines())}")
        return getattr(error, "exit_code", 1)
    return 1
