"""Specs: what to compute, read from TOML into a typed graph."""
