"""Cross-compiles a plan, and writes and reads the folder that holds it."""
