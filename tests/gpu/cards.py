"""Cards that are not there, described well enough for XLA's CUDA compiler."""

from dataclasses import dataclass
from functools import cache

from jax.experimental import topologies

# JAX takes this share of a card, unless it is told otherwise.
_USABLE = 0.75


@dataclass(frozen=True)
class Card:
    """Limits from NVIDIA's tables of compute capabilities. Clocks matter only to autotuning."""

    name: str
    capability: tuple[int, int]
    gib: float
    multiprocessors: int
    threads: int
    shared_kib: int
    count: int = 1

    @property
    def usable_bytes(self):
        return int(_USABLE * self.gib * 2**30)

    @property
    def compute_capability(self):
        return ".".join(map(str, self.capability))

    def description(self):
        major, minor = self.capability
        extension = "feature_extension: ACCELERATED_FEATURES" if major >= 9 else ""
        limits = {
            "core_count": self.multiprocessors,
            "fpus_per_core": 128 if major >= 9 else 64,
            "threads_per_warp": 32,
            "threads_per_block_limit": 1024,
            "threads_per_core_limit": self.threads,
            "registers_per_block_limit": 2**16,
            "registers_per_core_limit": 2**16,
            "shared_memory_per_block": 48 * 1024,
            "shared_memory_per_block_optin": self.shared_kib * 1024,
            "shared_memory_per_core": self.shared_kib * 1024,
            "block_dim_limit_x": 2**31 - 1,
            "block_dim_limit_y": 2**16 - 1,
            "block_dim_limit_z": 2**16 - 1,
            "device_memory_size": int(self.gib * 2**30),
            "l2_cache_size": 2**22,
            "memory_bandwidth": 10**12,
            "clock_rate_ghz": 1.5,
        }
        fields = " ".join(f"{name}: {value}" for name, value in limits.items())
        capability = f"cuda_compute_capability {{ major: {major} minor: {minor} {extension} }}"
        return (
            f'platform_name: "CUDA" device_description_str: "{self.name}" '
            f"gpu_device_info {{ {fields} {capability} }} "
            "runtime_version { major: 12 minor: 8 } dnn_version_info { major: 9 minor: 10 }"
        )


CARDS = {
    "T4": Card("T4", (7, 5), 14.7, multiprocessors=40, threads=1024, shared_kib=64),
    "H100": Card("H100", (9, 0), 79.1, multiprocessors=132, threads=2048, shared_kib=227),
    "8xH100": Card("H100", (9, 0), 79.1, 132, 2048, 227, count=8),
}


@cache
def devices_of(card):
    """These can be compiled for, and cannot run anything."""
    options = {"target_config": card.description(), "topology": f"1x1x{card.count}"}
    return topologies.get_topology_desc(platform="cuda", **options).devices
