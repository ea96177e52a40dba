"""Write a benchmark's folder in a way that can be resumed, split across processes and repaired."""
