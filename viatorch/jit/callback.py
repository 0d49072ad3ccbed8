"""Let a compiled rule call back into Python, through a C function pointer."""

import ctypes
from typing import Any

from llvmlite import ir
from numba import extending, types

from viatorch.jit.functions import operation

Callback = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)  # wraps a function from int to int that never raises


def address_of(callback: Any) -> int:
    """Where a `Callback` lies. Keep the callback alive for as long as this is used."""
    return ctypes.cast(callback, ctypes.c_void_p).value or 0


@extending.intrinsic
def _call(typing: Any, address: Any, argument: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.inttoptr(args[0], ir.FunctionType(ir.IntType(64), [ir.IntType(64)]).as_pointer())
        return builder.call(pointer, args[1:])

    return types.int64(types.int64, types.int64), build


@operation(lambda address, argument: _call(address, argument))
def call_back(address: int, argument: int) -> int:
    return Callback(address)(argument)
