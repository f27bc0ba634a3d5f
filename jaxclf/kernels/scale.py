"""The default width of a kernel."""

import numpy as np

from jaxclf.core.arrays import Array, lenient, namespace
from jaxclf.core.class_weight import row_weights
from jaxclf.core.data import Data
from jaxclf.core.sparse import dense, is_sparse

_CHUNK_ENTRIES = 2**16


@lenient()
def scale_gamma(data: Data) -> Array:
    """γ = 1 / (d · variance of all entries), scikit-learn's "scale", with the rows weighted.

    Args:
        data: (n, d) checked rows and their weights.

    Returns:
        One number; 1 if all entries are equal.

    >>> from jaxclf.core.data import unlabelled
    >>> scale_gamma(unlabelled([[0.0], [4.0]]))
    0.25
    """
    weight = row_weights(data)  # Class weights change the costs, and not the rows' spread.
    X, share = data.X, weight / weight.sum()
    (n, width), xp = X.shape, namespace(X, share)
    if xp is not np:  # XLA fuses what NumPy must take in chunks.
        X = dense(X)
        mean = (share * X.mean(1)).sum()
        spread = (share * ((X - mean) ** 2).sum(1)).sum()
    elif is_sparse(X):
        mean = share @ X.sum(1, dtype=np.float64) / width
        spread = share @ X.astype(np.float64).power(2).sum(1) - width * mean**2
    else:
        mean, rows = share @ X.mean(1, dtype=np.float64), -(-_CHUNK_ENTRIES // width)
        chunks = (X[start : start + rows] - mean for start in range(0, n, rows))
        spread = share @ np.concatenate([np.vecdot(chunk, chunk) for chunk in chunks])
    # Constant data leave only the rounding of the mean.
    varies = spread > width * (4 * np.finfo(spread.dtype).eps * mean) ** 2
    gamma = 1 / xp.where(varies, spread, 1)
    return float(gamma) if xp is np else gamma
