"""Inputs that depend only on a name, and not on NumPy's version, so that a record of results stays valid."""

import hashlib

import numpy as np


def random_bits(seed, count):
    return np.frombuffer(hashlib.shake_128(seed.encode()).digest(8 * count), np.uint64).copy()


def uniform(seed, count, low=-1.0, high=1.0, dtype=np.float32):
    return (low + (high - low) * (random_bits(seed, count) >> 11) / 2**53).astype(dtype)


def digest(*parts):
    return hashlib.sha256(b"".join(bytes(part) for part in parts)).hexdigest()[:12]
