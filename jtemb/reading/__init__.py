"""A user's folders, tables and arrays, as `Items`."""
