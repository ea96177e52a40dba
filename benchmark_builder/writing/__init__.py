"""Fill a benchmark's folder, so that it can be killed, shared and mended."""
