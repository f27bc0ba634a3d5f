"""How good predictions are, beside what a constant would reach."""

from typing import Any, NamedTuple

import numpy as np

from jaxclf.cli.terminal import say
from jaxclf.io.files import listing

__all__ = ["Outcome", "check_metric"]

_MOST_CLASSES = 30
_OF_TARGETS = (
    "r2",
    "neg_mean_squared_error",
    "neg_root_mean_squared_error",
    "neg_mean_absolute_error",
)


def check_metric(name: str | None, classes: Any) -> None:
    """Raise unless this metric suits these classes, which are None for a regression."""
    if name is None:
        return
    from jaxclf.selection.scoring import metric_named

    metric = metric_named(name)
    if (classes is None) != (name in _OF_TARGETS):
        task = "regression" if classes is None else "classification"
        raise ValueError(f"--metric {name} does not apply to a {task}.")
    if classes is not None and len(classes) > 2:
        metric(np.arange(len(classes)), np.eye(len(classes)), np.ones(len(classes)))


class Outcome(NamedTuple):
    """The `truth` of some rows, and a model's `predictions` and `scores` for them."""

    truth: np.ndarray
    predictions: np.ndarray
    scores: np.ndarray
    classes: np.ndarray | None

    @classmethod
    def of(cls, model: Any, scores: np.ndarray, truth: np.ndarray) -> Outcome:
        predictions = model.decide(scores)
        if model.classes is None:
            return cls(truth, predictions, scores, None)
        classes = np.asarray(model.classes)
        if truth.dtype.kind == "U":  # A table's labels are text, and a one-class SVM's are not.
            predictions, classes = predictions.astype(str), classes.astype(str)
        return cls(truth, predictions, scores, classes)

    def baseline(self) -> Outcome:
        """That of the best constant: the mean, or the commonest label."""
        if self.classes is None:
            mean = np.full(len(self.truth), self.truth.mean())
            return self._replace(predictions=mean, scores=mean)
        labels, counts = np.unique(self.truth, return_counts=True)
        one_hot = 1.0 * (self.classes == labels[counts.argmax()])
        score = one_hot[1] - one_hot[0] if self.scores.ndim == 1 else one_hot
        constant = np.full(len(self.truth), labels[counts.argmax()])
        return self._replace(predictions=constant, scores=0 * np.sign(self.scores) + 1e-9 * score)

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.predictions == self.truth))

    @property
    def error(self) -> float:
        """The root mean squared one."""
        return float(np.sqrt(np.mean((self.predictions - self.truth) ** 2)))

    @property
    def r_squared(self) -> float:
        return 1 - (self.error / spread) ** 2 if (spread := self.baseline().error) else np.nan

    def recalls(self) -> dict[Any, tuple[int, int]]:
        """For each label, how many of its rows were found, and how many there are."""
        labels, codes = np.unique(self.truth, return_inverse=True)
        found, sizes = np.bincount(codes, self.predictions == self.truth), np.bincount(codes)
        return {label: (int(found[c]), int(sizes[c])) for c, label in enumerate(labels.tolist())}

    def listed_recalls(self) -> str:
        """The lowest first."""
        recalls = sorted(self.recalls().items(), key=lambda each: each[1][0] / each[1][1])
        shown = (f"{label} {hit / size:.2%} ({hit}/{size})" for label, (hit, size) in recalls)
        return listing(shown, _MOST_CLASSES)

    def measure(self, metric: str) -> float:
        """On the rows whose label the model knows."""
        from jaxclf.selection.scoring import metric_named

        y, known = self.truth, np.ones(len(self.truth), bool)
        if self.classes is not None:
            matches = self.truth[:, None] == self.classes
            y, known = matches.argmax(1), matches.any(1)
        return float(metric_named(metric)(y, self.scores, 1.0 * known))

    def name_strangers(self) -> None:
        """Warn of labels that the model cannot predict."""
        if self.classes is not None and (
            strangers := np.setdiff1d(self.truth, self.classes).tolist()
        ):
            say(f"warning: The model does not know the label(s) {listing(map(repr, strangers))}.")

    def report(self, metric: str | None) -> None:
        rows, baseline = len(self.truth), self.baseline()
        if self.classes is None:
            say(f"Root mean squared error: {self.error:.6g} ({rows} rows); R² {self.r_squared:.4f}")
            say(f"Baseline: {baseline.error:.6g}, by always predicting the mean")
        else:
            self.name_strangers()
            say(f"Accuracy: {self.accuracy:.2%} ({round(self.accuracy * rows)}/{rows})")
            say(
                f"Baseline: {baseline.accuracy:.2%}, by always predicting {baseline.predictions[0]}"
            )
            say(f"Recall: {self.listed_recalls()}")
        if metric:
            binary = self.classes is not None and len(self.classes) == 2
            note = f"; the positive class is {self.classes[1]}" if binary else ""  # type: ignore[index]
            value, least = self.measure(metric), baseline.measure(metric)
            say(f"{metric}: {value:.4f} (baseline {least:.4f}{note})")
