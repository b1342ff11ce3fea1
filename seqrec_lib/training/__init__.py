"""Training by epoch, for any model: early stopping, refits and checkpoints."""
