"""The box-constrained quadratic program of the kernel SVMs; start at `box` and `solver`."""
