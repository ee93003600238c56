"""Runs a compiled plan from Python, on the board."""
