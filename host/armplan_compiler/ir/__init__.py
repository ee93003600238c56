"""The intermediate representation: the graph, its operators, their NumPy reference, and the .armplan file."""
