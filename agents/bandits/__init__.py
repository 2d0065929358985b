"""The bandit agents of Ozkaya and Wang (2020)."""
