"""Lowerings that several formats share. Images are channels-last unless a name says otherwise."""
