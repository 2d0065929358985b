"""The HTML report. Nothing here reads a dataset: everything comes from what the runs recorded."""
