"""What a program in another language ships: C headers, and machine code from the vendors' assemblers."""
