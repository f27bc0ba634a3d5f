"""Probabilities for any classifier, by Platt scaling of its held-out scores."""

from jaxclf.calibration.fitting import calibrate
from jaxclf.calibration.model import Calibrated, couple

__all__ = ["Calibrated", "calibrate", "couple"]
