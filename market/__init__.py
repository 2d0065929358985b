"""What the world did: datasets, their readers and sources, events, and the view that agents get."""
