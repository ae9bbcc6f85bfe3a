"""The commands: arguments, progress and messages only."""

import os

# No command multiplies matrices, yet NumPy's BLAS would start a thread for each core as it is imported.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
