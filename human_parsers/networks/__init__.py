"""The built-in segmentation networks, as plain torch modules.

Each network returns a dict of its outputs by name. The final prediction is under `logits`.
"""

FINAL_OUTPUT = "logits"
# The state-dict prefixes of the layers whose shapes depend on the number of classes.
CLASSIFIERS = ("decoder_out.", "fusion.out.", "head.out.", "auxiliary.out.")
