"""The kernel language: Jinja templates over typed, SIMT Python, lowered to LLVM IR."""
