"""From tables to meaning: column names, shapes and vendors' conventions."""
