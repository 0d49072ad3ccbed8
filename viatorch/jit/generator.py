"""Let a rule reach a NumPy generator by its address.

Numba takes some 5 µs to unpack one that is passed in, and runs Python to do so, in which Ctrl-C crashes it.
"""

import ctypes
from typing import Any

import numba
import numpy as np
import torch
from numba import extending, types
from numba.core import cgutils
from numpy.random import Generator
from torch import Tensor

from viatorch.jit.functions import operation

FIELDS = ("state_address", "state", "fnptr_next_uint64", "fnptr_next_uint32", "fnptr_next_double")


def addresses_of(rng: Generator) -> Tensor:
    """Keep `rng` alive for as long as these are used."""
    bits = rng.bit_generator.ctypes
    pointers = bits.state, bits.next_uint64, bits.next_uint32, bits.next_double
    return torch.tensor([bits.state_address, *(ctypes.cast(p, ctypes.c_void_p).value for p in pointers), id(rng)])


@extending.intrinsic
def _generator(typing: Any, addresses: Any) -> Any:
    rng = np.random.default_rng(0)
    kind, bits_kind = numba.typeof(rng), numba.typeof(rng.bit_generator)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        table = context.make_array(addresses)(context, builder, args[0]).data
        bits, generator = (cgutils.create_struct_proxy(k)(context, builder) for k in (bits_kind, kind))  # zeroed
        for i, name in enumerate(FIELDS):
            setattr(bits, name, builder.load(builder.gep(table, [context.get_constant(types.intp, i)])))
        generator.bit_generator = bits._getvalue()
        return generator._getvalue()

    return kind(addresses), build


@operation(lambda addresses: _generator(addresses))
def generator_at(addresses: Tensor) -> Generator:
    return ctypes.cast(int(addresses[-1]), ctypes.py_object).value
