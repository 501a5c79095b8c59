"""Makes one float model from another."""
