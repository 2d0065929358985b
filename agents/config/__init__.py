"""How agents are named, found, built and described."""
