"""The known boards and their cores."""
