"""The networks, as plain torch modules. Each returns its heads' outputs by name."""

FINAL_OUTPUT = "logits"
CLASSIFIERS = ("decoder_out.", "fusion.out.", "head.out.", "auxiliary.out.")  # how their keys begin
