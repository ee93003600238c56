"""What every format's importer shares: the walk back from the outputs, the operator registry, and the diagnosis."""
