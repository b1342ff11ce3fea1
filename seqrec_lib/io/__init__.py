"""Reading logs and histories, and writing lists and models."""
