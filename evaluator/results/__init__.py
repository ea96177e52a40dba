"""A result: its counts and provenance, its file, and what looks wrong in it."""
