"""What a board is and has: its cores, memory, folders, Python, GPU and health."""
