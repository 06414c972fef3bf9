"""Threads, compiled kernels and progress: what every pass over the data runs on."""
