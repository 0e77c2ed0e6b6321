"""Judges a listing by running it: against the float64 answer, and against a supplied kernel."""
