"""Patch features without backpropagation (Kiros and Szepesvári 2012, section 2.1)."""
