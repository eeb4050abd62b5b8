"""Timings of betahat beside its peers. Run `python -m benchmarks --help`."""

import os

# These pin OpenBLAS to older, slower kernels, which would flatter betahat.
for _variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(_variable, None)
