"""Running kernels: the CUDA driver, array libraries, and `kgen.load`."""

import threading

COMPILING = threading.RLock()  # Python 3.11's `ast` can fail when two threads use it at once.
