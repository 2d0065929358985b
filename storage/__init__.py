"""What is remembered: the SQLite schema, its writer and read-only queries."""
