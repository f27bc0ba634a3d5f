"""Multi-layer perceptrons."""

from jaxclf.mlp.losses import loss
from jaxclf.mlp.network import Network, apply, features, init
from jaxclf.mlp.training import fit, fit_stream

__all__ = ["Network", "apply", "features", "fit", "fit_stream", "init", "loss"]
