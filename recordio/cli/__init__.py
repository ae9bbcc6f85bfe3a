"""The commands: arguments, progress and messages only."""

import atexit
import gc
import os

# No command multiplies matrices, yet NumPy's BLAS would start a thread for each core as it is imported.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# Imports make many objects and no garbage, yet each full collection goes through them all: several as
# Numba loads, and more at exit, where nothing depends on one.
gc.set_threshold(*gc.get_threshold()[:2], 100)
atexit.register(gc.freeze)
