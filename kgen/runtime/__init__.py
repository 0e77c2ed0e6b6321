"""Running kernels: the CUDA driver, array libraries, and `kgen.load`."""
