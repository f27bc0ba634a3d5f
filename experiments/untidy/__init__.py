"""A campaign of fits on untidy problems, each checked by references that use none of our solvers."""
