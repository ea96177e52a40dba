"""Download weight files, read them safely, and load them strictly into networks."""
