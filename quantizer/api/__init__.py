"""Orders the stages."""
