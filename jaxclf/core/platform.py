"""What differs between kinds of device, in one table."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax

__all__ = ["ACCELERATOR", "CPU", "Platform", "choices_of", "platform"]


class Platform(NamedTuple):
    """The choices that suit a kind of device. None of them changes what a fit computes.

    Attributes:
        is_cpu: a loop of small operations can be one piece of machine code, and kernel values
            cost more than launching the work on them.
        step_work: the multiply-adds in a solver's step, after which it can be interrupted.
        active_rows: the most rows in a kernel SVM's active set.
        block_rows: the most variables that SMO solves at a time.
    """

    is_cpu: bool
    step_work: float
    active_rows: int
    block_rows: int


CPU = Platform(is_cpu=True, step_work=4e10, active_rows=4096, block_rows=1024)
# These sizes are reasoned, not measured.
ACCELERATOR = Platform(is_cpu=False, step_work=2e12, active_rows=2**18, block_rows=1024)

_chosen = jax.make_user_context(None)


def platform() -> Platform:
    """The choices for JAX's default device, which `jax.default_device` can change."""
    return _chosen.value or _of(jax.config.jax_default_device)  # type: ignore[attr-defined]


@contextlib.contextmanager
def choices_of(chosen: Platform) -> Iterator[None]:
    """Make another kind of device's choices in this thread, to test them."""
    with _chosen(chosen):
        yield


@functools.cache
def _of(device: Any) -> Platform:
    if device is None or isinstance(device, str):
        device = jax.local_devices(backend=device)[0]
    return CPU if device.platform == "cpu" else ACCELERATOR
