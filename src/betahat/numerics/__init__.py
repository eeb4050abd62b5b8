"""Double-double arithmetic, cross-product kernels and the solver."""
