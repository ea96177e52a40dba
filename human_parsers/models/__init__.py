"""An adapter for each model format, and the code that reads and writes model files."""
