"""Files that releases wrote, and the models that they belong to."""
