"""A small generator of NEON assembly, specialised to each layer's shapes and strides.

Microkernels are written once, over virtual registers and the operations of builder.py. `render` then does register
allocation and, for in-order cores, instruction scheduling.
"""
