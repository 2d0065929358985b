"""Making sources agree: prices against actions, and a new copy against a stored one."""
