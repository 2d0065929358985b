"""Investment maps learned from history, after Kom Samo and Vervuurt (2016)."""
