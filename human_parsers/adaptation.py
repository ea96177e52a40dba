"""What to tell the user of a model that adapts to its images. This module needs no torch."""

NO_ADAPTATION = (
    "Test-time adaptation across images cannot be scored this way, because the model would see an "
    "image clean before it sees it corrupted. Make it treat each image alone, from the same state."
)
