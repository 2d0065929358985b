"""Following a paper account at a real broker, or by hand. The simulated books stay the record."""
