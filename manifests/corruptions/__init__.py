"""Code that corrupts images: the kernels, the two engines, and a self-test of their output."""
