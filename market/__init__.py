"""What the world did: datasets, permanent assets, events, and the view that agents get."""
