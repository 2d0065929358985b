"""Sweeps: a grid of ordinary runs, spread over cores or a cluster, and a winner that is corrected for the search."""
