"""Emulators that run listings on the CPU and report what a sanitizer would."""
