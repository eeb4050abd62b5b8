"""The equations of absorbed effects, their iterative solver, and sums by level."""
