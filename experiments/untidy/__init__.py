"""A campaign of fits on untidy problems, checked by references that use none of our solvers."""
