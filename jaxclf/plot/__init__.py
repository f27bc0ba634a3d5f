"""Pictures of models and of their training. Each takes matplotlib axes as `ax` and returns them."""

from jaxclf.plot.plane import decision_regions, hidden_units, perceptron_steps
from jaxclf.plot.results import confusion_matrix, grid_search, training_curves

__all__ = [
    "confusion_matrix",
    "decision_regions",
    "grid_search",
    "hidden_units",
    "perceptron_steps",
    "training_curves",
]
