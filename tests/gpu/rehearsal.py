"""Running jtemb's own code on the CPU as if on a card, and collecting every program that it calls.

A program with more arithmetic than a CPU has time for is not run: its results are made up. So a
job reaches its end at full size, and the shapes are those that the real card would be given.
"""

import math
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from unittest import mock

import jax
import numpy as np
from jax._src import pjit  # JAX has no public hook that sees single operations too.
from jax.extend.core import jaxprs_in_params

from jtemb.core import hardware
from jtemb.run import devices, memory

MOST_PRODUCTS = 1e9
_TURNS_OF_A_WHILE = 100
_NOISE_NUMBERS = 2**26


@dataclass
class Program:
    """`other_bytes` is the most that one device held at a call, besides the arguments."""

    name: str
    jaxpr: object
    shapes: tuple
    specs: tuple
    donated: tuple
    n_calls: int = 0
    other_bytes: int = 0


def operations(jaxpr, turns=1):
    """Each equation of a program, with about how often it runs."""
    for equation in jaxpr.eqns:
        yield equation, turns
        name = equation.primitive.name
        repeats = _TURNS_OF_A_WHILE if name == "while" else equation.params.get("length", 1)
        for inner in jaxprs_in_params(equation.params):
            yield from operations(inner, turns * repeats)


def multiplications(equation):
    """Of a matrix product, a convolution or a factorisation; and 0 for anything else."""
    if equation.primitive.name in ("eigh", "qr", "svd"):
        depth = 10 * min(equation.invars[0].aval.shape[-2:])
        return depth * equation.invars[0].aval.size
    if equation.primitive.name == "dot_general":
        (summed, _), _ = equation.params["dimension_numbers"]
        depth = math.prod(equation.invars[0].aval.shape[axis] for axis in summed)
    elif equation.primitive.name == "conv_general_dilated":
        kernel = equation.invars[1].aval
        depth = kernel.size // kernel.shape[equation.params["dimension_numbers"].rhs_spec[0]]
    else:
        return 0
    return depth * equation.outvars[0].aval.size


@cache
def _noise(dtype):
    values = np.random.default_rng(0).random(_NOISE_NUMBERS, np.float32) + np.float32(0.01)
    return values.astype(dtype)


def _made_up(rng, like):
    if not jax.dtypes.issubdtype(like.dtype, np.floating):
        return np.zeros(like.shape, like.dtype)
    noise = _noise(like.dtype)
    start = rng.integers(max(1, len(noise) - like.size))
    return np.resize(noise[start : start + like.size], like.shape)


def _placed(results, arguments):
    """On the mesh if an argument is; and divided if it has a row for each of a divided one's."""
    specs = [(_spec(x), np.shape(x)[:1]) for x in arguments if _spec(x) is not None]
    if not specs:
        return jax.device_put(results, may_alias=True)
    divided_rows = {rows for spec, rows in specs if hardware.AXIS in spec}

    def sharding(x):
        is_divided = x.ndim > 1 and x.shape[:1] in divided_rows
        spec = hardware.DIVIDED if is_divided else hardware.COPIED
        return jax.NamedSharding(devices.row_mesh(), spec)

    return jax.device_put(results, [sharding(x) for x in results], may_alias=True)


def _spec(argument):
    """How it lies on the mesh, or None if it is not on one."""
    return getattr(getattr(argument, "sharding", None), "spec", None)


def _bytes_on_one_device(arrays):
    shares = {}
    for array in arrays:
        if isinstance(array, jax.Array) and isinstance(array.dtype, np.dtype):
            for shard in array.addressable_shards[:1]:
                if shard.device.id == 0:
                    shares[shard.data.unsafe_buffer_pointer()] = shard.data.nbytes
    return sum(shares.values())


@contextmanager
def rehearsal(card, most_products=MOST_PRODUCTS):
    """Yields a dict whose values are the programs called so far. Enter it before JAX is used."""
    programs, work, rng = {}, {}, np.random.default_rng(0)
    really_run = pjit._pjit_call_impl_python

    def call(*arguments, jaxpr, name, donated_invars, **options):
        specs = tuple(map(_spec, arguments))
        shapes = tuple(map(jax.typeof, arguments))
        program = programs.setdefault(
            (jaxpr, specs), Program(name, jaxpr, shapes, specs, donated_invars)
        )
        program.n_calls += 1
        if program.n_calls.bit_count() == 1:
            others = _bytes_on_one_device(jax.live_arrays()) - _bytes_on_one_device(arguments)
            program.other_bytes = max(program.other_bytes, others)
        if jaxpr not in work:
            work[jaxpr] = sum(n * multiplications(x) for x, n in operations(jaxpr.jaxpr))
        if work[jaxpr] > most_products:
            results = _placed([_made_up(rng, like) for like in jaxpr.out_avals], arguments)
            return results, None, None, []
        options |= {"jaxpr": jaxpr, "name": name, "donated_invars": donated_invars}
        # With no executable to keep, JAX comes here again at the next call.
        return really_run(*arguments, **options)[0], None, None, []

    with ExitStack() as stack:
        for owner, name, stand_in in (
            (pjit, "_pjit_call_impl_python", call),
            (hardware, "platform", lambda: "gpu"),
            (hardware, "compute_capability", lambda: card.compute_capability),
            (memory, "device_bytes", lambda: card.usable_bytes),
        ):
            stack.enter_context(mock.patch.object(owner, name, stand_in))
        yield programs
