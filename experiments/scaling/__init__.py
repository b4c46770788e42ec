"""Large folders, long tables and many stored items, each at two sizes."""
