"""The usual losses of deep metric learning, to compare with."""
