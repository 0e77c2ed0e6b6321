"""Planners decide how to compute a spec: stages, variants, tiles, vector widths and launch geometry."""
