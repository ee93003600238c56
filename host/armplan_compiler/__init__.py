"""The compiler: from a model file to a bundle for one board."""
