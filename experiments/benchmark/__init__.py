"""jaxclf against its peers. Each module in `rows` lists its own `ROWS`."""

from experiments.benchmark.row import OURS, Contender, Row

__all__ = ["OURS", "Contender", "Row"]
