"""Newton's method for the linear models; start at `objective` and `solver`."""
