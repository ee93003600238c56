"""Decides when and where each node runs: buffers, fused stages, arena offsets and thread counts."""
