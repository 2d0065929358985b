"""The Gaussian-process prior, and the Monte Carlo methods that sample its posterior. They know nothing of markets."""
