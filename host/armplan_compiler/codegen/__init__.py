"""Turns a schedule into a plan: C tables, assembly routines and the weights file."""
