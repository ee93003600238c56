"""Fits a finished network to a camera product: a frame goes in, and labelled classes or boxes come out.

These steps follow quantization, so that one saved model serves any camera and any threshold.
"""
