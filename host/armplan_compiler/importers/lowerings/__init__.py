"""Lowerings that several formats share, built on build.py. Images are channels-last unless a name says otherwise."""
