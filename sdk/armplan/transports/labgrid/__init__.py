"""Boards that a team shares through labgrid. Only the holder's process imports labgrid itself."""
