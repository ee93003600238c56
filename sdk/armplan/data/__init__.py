"""Reads users' data: arrays, images, sets of samples and their labels."""
