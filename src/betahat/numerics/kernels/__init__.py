"""The loops over rows. Every module here but `matrix_kernel` imports numba.

`numerics.tuning` decides whether a job is large enough for that, and `numerics.products` and
`numerics.by_level` then call the kernel. From the bottom up: `vectors` and `simd` give numba a
vector type, `panel` packs rows for the cache, `tiles` multiplies panels, and the rest are kernels.
"""
