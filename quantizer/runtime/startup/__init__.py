"""A folder for the PYTHONPATH of a recorded command, whose Python then loads the hook in it."""
