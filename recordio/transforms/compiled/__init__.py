"""Kernels for the operations. Each module with a `run` is compiled when a job first needs it."""
