"""Turns the user's data into calls."""
