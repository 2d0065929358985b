"""Online portfolio selection: the standard rivals of the bandits (Li and Hoi, 2014)."""
