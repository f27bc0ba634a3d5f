"""Decision trees."""

from jaxclf.tree.cart import fit
from jaxclf.tree.model import Tree, feature_importances, leaves
from jaxclf.tree.pruning import prune
from jaxclf.tree.text import to_text

__all__ = ["Tree", "feature_importances", "fit", "leaves", "prune", "to_text"]
