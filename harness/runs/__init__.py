"""Put a run together from its files, and see it through to its report."""
