"""Random markets, and feeds that misreport them in the ways that real ones do."""
