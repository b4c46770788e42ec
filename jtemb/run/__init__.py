"""The host: devices and memory, sources of rows, and loops with progress and checkpoints."""
