"""From items to vectors: patches, layers of them, pretrained networks and tables."""

from jtemb.core.patches.whitening import whiten
from jtemb.features.stages import Encoding, encode, fit_whitening
from jtemb.run.patches import learn_dictionary

__all__ = ["Encoding", "encode", "fit_whitening", "learn_dictionary", "whiten"]
