"""The kernels of each kind of processor, and how they are selected for a graph."""
