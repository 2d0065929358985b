"""Real brokers, at which a mirror follows a paper account."""
