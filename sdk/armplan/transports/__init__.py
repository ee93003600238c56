"""Ways to reach a board's shell."""
