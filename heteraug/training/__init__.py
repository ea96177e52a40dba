"""The internals of the trainer: data loading, losses, schedules, checkpoints and the loop."""
