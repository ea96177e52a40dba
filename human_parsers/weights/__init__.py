"""Files of weights: read them safely, and load them strictly."""
