"""Benchmarks and profiles: the state of the board, comparisons, and files to look at."""
