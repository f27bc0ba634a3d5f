"""What a model of your own needs: the driver, the solver's loop, and implicit derivatives."""

from jaxclf.core.data import Data, positive
from jaxclf.core.driver import driven
from jaxclf.core.fit import Abilities
from jaxclf.core.info import first_status
from jaxclf.core.loop import SolverState, solve
from jaxclf.core.rows import Rows
from jaxclf.solvers.implicit import differentiable

__all__ = [
    "Abilities",
    "Data",
    "Rows",
    "SolverState",
    "differentiable",
    "driven",
    "first_status",
    "positive",
    "solve",
]
