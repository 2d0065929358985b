"""Alpaca: the connection to it, and its market data as a source."""
