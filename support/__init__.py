"""What every other package needs: errors, users' code, stored formats and compiled loops."""
