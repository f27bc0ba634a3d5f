"""The benchmark's rows: each module has a list `ROWS`, and imports peers only inside a set-up."""
