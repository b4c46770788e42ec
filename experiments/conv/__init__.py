"""The convolutional map: full-size cells, and the comparison of objectives."""
