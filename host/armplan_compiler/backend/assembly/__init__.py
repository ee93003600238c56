"""A small generator of NEON assembly, specialised to each layer's shapes and strides.

Tiles are written once, over virtual registers and the operations of neon.py. `render` gives them real registers
and, for in-order cores, an instruction order that hides latencies.
"""
