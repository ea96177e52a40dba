"""One adapter for each kind of model, and the checkpoint files behind them."""
