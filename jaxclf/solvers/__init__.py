"""Optimisers. Each is a pure `init` and `step` for `jaxclf.core.loop.solve`, and knows no labels."""
