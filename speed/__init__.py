"""Scripts that measure speed, memory and accuracy. A script fails if it misses a target."""
