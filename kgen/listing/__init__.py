"""Readers that turn PTX and AMDGPU text into one model."""
