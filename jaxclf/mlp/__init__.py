"""Multi-layer perceptrons."""

from jaxclf.mlp.fitting import fit, fit_stream
from jaxclf.mlp.losses import loss
from jaxclf.mlp.network import Network, apply, features, init

__all__ = ["Network", "apply", "features", "fit", "fit_stream", "init", "loss"]
