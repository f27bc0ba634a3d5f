import numpy as np
import pytest


@pytest.fixture
def X5(y3):
    """Three overlapping classes in five features, the last two of them noise."""
    X = np.random.default_rng(1).normal(size=(60, 5))
    return X + 1.5 * np.eye(5)[y3]
