"""Reaches a board over SSH."""
