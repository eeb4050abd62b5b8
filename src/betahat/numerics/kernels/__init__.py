"""Sums over rows: by BLAS in `matrix_kernel`, and compiled in the rest. `products` chooses."""
