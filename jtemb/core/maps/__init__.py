"""Maps from rows or images to a few dimensions, and their starts."""
