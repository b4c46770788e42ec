"""The objectives of `jtemb.core`."""

from jtemb.core.objectives import NORMALIZATIONS, OBJECTIVES, Objective, cmm, mcml, nca, supcon

__all__ = ["NORMALIZATIONS", "OBJECTIVES", "Objective", "cmm", "mcml", "nca", "supcon"]
