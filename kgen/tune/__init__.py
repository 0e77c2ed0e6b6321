"""`kgen tune`: searches a kernel's choices on a GPU, and keeps the winners beside its spec."""
