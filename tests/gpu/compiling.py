"""Compiling a collected program for a card, and reading the result for faults."""

import math
import re
from dataclasses import dataclass

import jax
import numpy as np
from jax.extend.core import jaxpr_as_fun

from jtemb.core.hardware import AXIS
from tests.gpu.cards import devices_of

_EXCHANGE = re.compile(
    r" = (.*?) (?:all-gather|all-reduce|all-to-all|reduce-scatter|collective-permute)(?:-start)?\("
)
_ARRAY = re.compile(r"[a-z]+(\d+)\[([\d,]*)\]")
# Small data is no larger than its own gradients.
_LEAST_DATA = 2**26


@dataclass(frozen=True)
class Compiled:
    needed_bytes: int = 0
    exchanged_bytes: int = 0
    fault: str | None = None


def compile_for(card, program):
    """The program was traced on a mesh of CPUs, which only an export lets a card's mesh replace."""
    is_on_mesh = any(spec is not None for spec in program.specs)

    def shapes(devices):
        mesh = jax.sharding.Mesh(np.array(devices), (AXIS,))
        alone = jax.sharding.SingleDeviceSharding(devices[0])
        return [
            jax.ShapeDtypeStruct(
                like.shape,
                like.dtype,
                sharding=jax.NamedSharding(mesh, spec or jax.P()) if is_on_mesh else alone,
            )
            for like, spec in zip(program.shapes, program.specs, strict=True)
        ]

    function = jax.jit(lambda *x: jaxpr_as_fun(program.jaxpr)(*x))
    exported = jax.export.export(function, platforms=["cuda"])(*shapes(jax.devices()))
    donated = [number for number, is_donated in enumerate(program.donated) if is_donated]
    on_card = jax.jit(exported.call, donate_argnums=donated, keep_unused=True)
    return on_card.trace(*shapes(devices_of(card))).lower(lowering_platforms=("cuda",)).compile()


def largest_exchange(text):
    """The bytes of the largest array that devices send or receive."""
    sizes = [0]
    for result in _EXCHANGE.findall(text):
        for bits, shape in _ARRAY.findall(result):
            sizes.append(int(bits) // 8 * math.prod(map(int, filter(None, shape.split(",")))))
    return max(sizes)


def _divided_bytes(program):
    pairs = zip(program.shapes, program.specs, strict=True)
    return max((x.size * x.dtype.itemsize for x, spec in pairs if AXIS in (spec or ())), default=0)


def examine(card, program):
    try:
        compiled = compile_for(card, program)
    except jax.errors.JaxRuntimeError as error:
        return Compiled(fault=f"does not compile: {str(error).splitlines()[0][:200]}")
    sizes, text = compiled.memory_analysis(), compiled.as_text()
    needed = program.other_bytes + sizes.argument_size_in_bytes + sizes.temp_size_in_bytes
    needed += sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    exchanged, data, fault = largest_exchange(text), _divided_bytes(program), None
    if needed > card.usable_bytes:
        fault = f"needs {needed / 2**30:.1f} GiB of {card.usable_bytes / 2**30:.1f}"
    elif data >= _LEAST_DATA and exchanged >= data / 2:
        fault = f"gathers {exchanged / 2**30:.2f} GiB of the {data / 2**30:.2f} that are divided"
    elif re.search(r'custom_call_target="[^"]*callback| (?:infeed|outfeed)\(', text):
        fault = "calls the host"
    return Compiled(needed, exchanged, fault)
