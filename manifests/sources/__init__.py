"""Data set definitions, and finding and checking a download's files."""
