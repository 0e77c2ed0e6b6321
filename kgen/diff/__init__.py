"""What changed between two listings, kernel by kernel."""
