"""Threads, memory, ranks, the GPU, compiled kernels and progress: what every pass over the data runs on."""
