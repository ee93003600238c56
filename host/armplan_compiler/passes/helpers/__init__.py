"""Pattern matching and layout arithmetic that several passes share."""
