"""What devices that each hold some of the rows exchange. On one device, nothing happens."""

from typing import Any, NamedTuple

import jax


class Shards(NamedTuple):
    """The devices along the mesh axes `axes`, as seen from inside `jax.shard_map`."""

    axes: tuple[str, ...] = ()
    devices: int = 1

    def gather(self, tree: Any) -> Any:
        """All devices' rows, end to end."""
        return jax.lax.all_gather(tree, self.axes, tiled=True) if self.axes else tree

    def own(self, array: Any) -> Any:
        """This device's rows of a gathered array."""
        return (
            array.reshape(self.devices, -1)[jax.lax.axis_index(self.axes)] if self.axes else array
        )

    def sum(self, tree: Any) -> Any:
        return jax.lax.psum(tree, self.axes) if self.axes else tree

    def max(self, tree: Any) -> Any:
        return jax.lax.pmax(tree, self.axes) if self.axes else tree


ONE_DEVICE = Shards()
