"""A regression for each group or window.

The design becomes dense rows with the same `columns` for every regression. `numerics.batched` sums
and solves them side by side, and `fits` gives the results as arrays.
"""
