"""The event loop, an agent's run, and the journal that collects its rows."""
