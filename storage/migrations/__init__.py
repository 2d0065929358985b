"""How what an earlier release stored reaches today's formats. A released migration is never edited."""
