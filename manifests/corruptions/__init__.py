"""Make a corrupted image: the kernels, the engines that run them, and their known answers."""
