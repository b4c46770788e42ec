"""Maps to a few dimensions, the tiled pass over pairs that scores them, and their trainer."""
