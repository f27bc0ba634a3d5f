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
    help="Train, apply and compare classifiers on LIBSVM-format and CSV files.",
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _option(panel: str, text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, show_default=False)


_FILES, _MODEL = "Reading files", "The model"
_DATA = "A LIBSVM-format or CSV file, plain or .gz, .bz2 or .xz."

Target = Annotated[str | None, _option(_FILES, "The CSV column to predict. Default: the last.")]
Drop = Annotated[list[str] | None, _option(_FILES, "A CSV column to leave out; repeatable.")]
Text = Annotated[list[str] | None, _option(_FILES, "A CSV column of categories; repeatable.")]
Encoding = Annotated[str, _option(_FILES, "The text encoding. Default: utf-8.")]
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
    output: Annotated[Path, typer.Option("-o", "--output", help="The model file to write.")],
    libsvm: Annotated[bool, typer.Option("--libsvm", help="Write LIBSVM's model format.")] = False,
    model: Annotated[str, _option(_MODEL, f"{', '.join(RECIPES)}.", "-m", "--model")] = "svm",
    search: Annotated[bool, _option(_MODEL, "Cross-validate C and gamma.", "--search")] = False,
    C: Cost = None,
    gamma: Gamma = None,
    kernel: Annotated[Kernel | None, _option(_MODEL, "Default: rbf.")] = None,
    degree: Annotated[int | None, _option(_MODEL, "Of the poly kernel. Default: 3.")] = None,
    coef0: Annotated[float | None, _option(_MODEL, "Of poly and sigmoid. Default: 0.")] = None,
    nu: Annotated[float | None, _option(_MODEL, "Of nu-svm and one-class. Default: 0.5.")] = None,
    epsilon: Annotated[float | None, _option(_MODEL, "The tube of svr. Default: 0.1.")] = None,
    depth: Annotated[int | None, _option(_MODEL, "The tree's greatest depth.")] = None,
    hidden: Annotated[
        list[int] | None, _option(_MODEL, "An mlp layer's width; repeatable.")
    ] = None,
    epochs: Annotated[int | None, _option(_MODEL, "Of perceptron and mlp.")] = None,
    seed: Annotated[int | None, _option(_MODEL, "Of perceptron and mlp. Default: 0.")] = None,
    target: Target = None,
    drop: Drop = None,
    text: Text = None,
    encoding: Encoding = "utf-8",
    separator: Separator = None,
    decimal: Decimal = None,
    header: Header = None,
) -> None:
    """Fit a model to FILE, and save it with all that is needed to read new files."""
    from jaxclf.cli.examples import Selection
    from jaxclf.cli.train import train_file

    settings = _given(C=C, gamma=gamma, kernel=kernel, degree=degree, coef0=coef0, nu=nu)
    settings |= _given(epsilon=epsilon, depth=depth, hidden=hidden, epochs=epochs, seed=seed)
    dialect = _given(encoding=encoding, separator=separator, decimal=decimal, header=header)
    selection = Selection(target, drop or [], text or [])
    train_file(file, output, model, settings, selection, dialect, search=search, libsvm=libsvm)


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(help="A model file of jaxclf's or of LIBSVM's.")],
    file: Annotated[Path, typer.Argument(help=_DATA)],
    encoding: Encoding = "utf-8",
    separator: Separator = None,
    decimal: Decimal = None,
    header: Header = None,
) -> None:
    """Print a label for each row of FILE; and the accuracy, on standard error, if it has labels."""
    from jaxclf.cli.predict import predict_file

    dialect = _given(encoding=encoding, separator=separator, decimal=decimal, header=header)
    predict_file(model, file, dialect)


@app.command()
def compare(
    file: Annotated[Path | None, typer.Argument(help=f"{_DATA} Default: 8x8 digits.")] = None,
    test: Annotated[
        Path | None, typer.Option(help="The held-out rows. Default: a quarter of FILE.")
    ] = None,
    model: Annotated[
        list[str] | None, _option(_MODEL, "Fit only this model; repeatable.", "-m", "--model")
    ] = None,
    C: Cost = None,
    gamma: Gamma = None,
    target: Target = None,
    drop: Drop = None,
    text: Text = None,
    encoding: Encoding = "utf-8",
    separator: Separator = None,
    decimal: Decimal = None,
    header: Header = None,
) -> None:
    """Fit each classifier, and print its held-out accuracy and its times."""
    from jaxclf.cli.compare import compare_models
    from jaxclf.cli.examples import Selection

    dialect = _given(encoding=encoding, separator=separator, decimal=decimal, header=header)
    selection = Selection(target, drop or [], text or [])
    compare_models(file, test, model, _given(C=C, gamma=gamma), selection, dialect)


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
        say(f"error: {' '.join(message.splitlines())}")
        return getattr(error, "exit_code", 1)
    return 1
