"""Optimisers: each a pure `init` and `step` for `jaxclf.core.loop.solve`. They know no labels."""
