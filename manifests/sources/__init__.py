"""Dataset definitions, and finding and checking a download's files."""
