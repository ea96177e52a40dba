"""Find and read the prediction files that a parser wrote."""
