"""What can be worked out from finished runs: statistics, the summary, rankings and attribution."""
