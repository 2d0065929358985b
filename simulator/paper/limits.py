"""A default that the command line shows, and must be able to load without any library."""

TIME_LIMIT = 10.0  # The minutes that one day of one account may take.
