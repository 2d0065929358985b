"""Simple agents to measure others against."""
