"""Results: their pixel counts and provenance, their file format, and their sanity checks."""
