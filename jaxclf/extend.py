"""What a model of your own needs: the driver, the solver's loop, and their types."""

from jaxclf.core.data import Data, positive
from jaxclf.core.driver import driven
from jaxclf.core.fit import Abilities
from jaxclf.core.info import first_status
from jaxclf.core.loop import SolverState, solve
from jaxclf.core.rows import Rows

__all__ = [
    "Abilities",
    "Data",
    "Rows",
    "SolverState",
    "driven",
    "first_status",
    "positive",
    "solve",
]
