"""The differential test against ONNX Runtime.

steps.py holds what a random model is made of, model.py builds one, bounds.py says how far a right answer may lie
from ONNX Runtime's, and batch.py compiles many models as one plan and judges its results.

varying_steps.py, varying_model.py, graph_bounds.py and sequences.py do the same for models with bounded axes and state.
"""
