"""Patch features without backpropagation (Kiros and Szepesvári 2012, section 2.1)."""

from jtemb.features.dictionary import learn_dictionary
from jtemb.features.encoding import Encoding, encode
from jtemb.features.whitening import fit_whitening, whiten

__all__ = ["Encoding", "encode", "fit_whitening", "learn_dictionary", "whiten"]
