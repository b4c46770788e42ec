"""The objectives of `jtemb.core`."""

from jtemb.core.objectives import (
    NORMALIZATIONS,
    OBJECTIVES,
    Objective,
    cmm,
    log_nca,
    mcml,
    nca,
    supcon,
)

__all__ = ["NORMALIZATIONS", "OBJECTIVES", "Objective", "cmm", "log_nca", "mcml", "nca", "supcon"]
