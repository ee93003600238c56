"""Small built-in networks that exercise every kernel family on a board, and the report of their results."""
