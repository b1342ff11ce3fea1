"""From scores to ranked lists and metrics."""
