"""How compiled code sees a module: a pointer to a table of its numbers and of where its tensors lie.

Reading `self.weight` builds an array over the tensor's own memory. It has no reference count, so it is free to
pass around; the `View` keeps the memory alive. Only a `Scalar` can be assigned, so no write is lost.
"""

import functools
import hashlib
import struct
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.typing import templates

WORD = ir.IntType(64)
RULES: dict[str, dict[str, Callable[..., Any]]] = {}  # by class key, then by method name


class ViewType(types.Type):
    """A module's class, and the type and place in the table of each of its fields. Its name says all of that.

    `ones` is the fields' dimensions of size 1. Knowing those, LLVM drops every loop over a plant's single action.
    """

    is_builtin: bool  # whether it and all its parts are viatorch's own

    def __init__(self, owner: str, kinds: dict[str, Any], ones: tuple[tuple[str, int], ...]) -> None:
        self.owner, self.ones, self.fields, self.words = owner, ones, {}, 0
        for name, kind in kinds.items():
            self.fields[name] = kind, self.words
            self.words += kind.words if isinstance(kind, ViewType) else 1 + 2 * getattr(kind, "ndim", 0)
        self.is_builtin = "#" not in owner and all(k.is_builtin for k in kinds.values() if isinstance(k, ViewType))
        layout = " ".join(f"{name}:{kind}" for name, kind in kinds.items()) + str(ones)
        super().__init__(f"{owner}[{hashlib.sha256(layout.encode()).hexdigest()[:12]}]")


class View:
    """The table of one module. `values` holds arrays, numbers and the views of submodules, by name."""

    def __init__(self, owner: str, values: dict[str, Any], scalars: set[str]) -> None:
        self.values, self.words, kinds = values, list[int](), list[Any]()
        for name, value in values.items():
            if isinstance(value, View):
                self.words += value.words
                kinds.append(value._numba_type_)
            elif isinstance(value, np.ndarray):
                self.words += value.ctypes.data, *value.shape, *value.strides
                layout = "C" if value.flags.c_contiguous else "A"
                kinds.append(value.dtype if name in scalars else (value.dtype, value.ndim, layout))
            else:
                self.words += struct.unpack("q", struct.pack("d" if isinstance(value, float) else "q", value))
                kinds.append(type(value))
        self.table = np.array(self.words, np.int64)
        self.address = self.table.ctypes.data
        ones = [(name, i) for name, v in values.items() for i, size in enumerate(getattr(v, "shape", ())) if size == 1]
        self._numba_type_: ViewType = _view_type(owner, tuple(values), tuple(kinds), tuple(ones))

    def __reduce__(self) -> Any:
        raise TypeError("a compiled rule holds addresses, so it cannot be copied: copy its module, and compile that")


@functools.cache  # Numba is slow to make types
def _view_type(owner: str, names: tuple[str, ...], kinds: tuple[Any, ...], ones: tuple[Any, ...]) -> ViewType:
    def numba_type(kind: Any) -> Any:
        if isinstance(kind, np.dtype):
            return types.CPointer(numba.from_dtype(kind))
        if isinstance(kind, tuple):
            return types.Array(numba.from_dtype(kind[0]), *kind[1:])
        return kind if isinstance(kind, ViewType) else numba.typeof(kind())

    return ViewType(owner, dict(zip(names, map(numba_type, kinds), strict=True)), ones)


@extending.register_model(ViewType)
class _Model(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: ViewType) -> None:
        super().__init__(manager, kind, WORD.as_pointer())


@extending.unbox(ViewType)
def _unbox(kind: ViewType, view: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(view, "address")
    table = c.builder.inttoptr(c.pyapi.long_as_longlong(address), WORD.as_pointer())
    c.pyapi.decref(address)
    return extending.NativeValue(table)


@templates.infer_getattr
class _Attributes(templates.AttributeTemplate):
    key = ViewType

    def generic_resolve(self, kind: ViewType, name: str) -> Any:
        if name in kind.fields:
            field = kind.fields[name][0]
            return field.dtype if isinstance(field, types.CPointer) else field
        method = RULES[kind.owner].get(name)
        return method and types.BoundFunction(_call_template(method), kind)


@functools.cache
def _call_template(method: Callable[..., Any]) -> type:
    """Type and lower `view.method(...)` as `method(view, ...)`."""

    class Call(templates.AbstractTemplate):
        key = (ViewType, method)

        def generic(self, args: Any, keywords: Any) -> Any:
            function = self.context.resolve_value_type(method)
            return self.context.resolve_function_type(function, (self.this, *args), keywords).as_method()

    @extending.lower_builtin(Call.key, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        compiled = context.get_function(context.typing_context.resolve_value_type(method), signature)
        context.add_linking_libs(getattr(compiled, "libs", ()))
        return compiled(builder, args)

    return Call


@extending.lower_getattr_generic(ViewType)
def _read_field(context: Any, builder: Any, owner: ViewType, table: Any, name: str) -> Any:
    kind, offset = owner.fields[name]

    def word(i: int) -> Any:
        value = builder.load(builder.gep(table, [WORD(offset + i)]))
        value.set_metadata("invariant.load", builder.module.add_metadata([]))  # lets LLVM hoist it out of loops
        return value

    if isinstance(kind, ViewType):
        return builder.gep(table, [WORD(offset)])
    if isinstance(kind, types.Array):
        model, item = context.data_model_manager[kind], context.get_data_type(kind.dtype)
        shape = [WORD(1) if (name, i) in owner.ones else word(1 + i) for i in range(kind.ndim)]
        members = {
            "nitems": functools.reduce(builder.mul, shape, WORD(1)),
            "itemsize": WORD(context.get_abi_sizeof(item)),
            "data": builder.inttoptr(word(0), item.as_pointer()),
            "shape": cgutils.pack_array(builder, shape, WORD),
            "strides": cgutils.pack_array(builder, [word(1 + kind.ndim + i) for i in range(kind.ndim)], WORD),
        }
        array = model.get_value_type()(None)  # Numba's own way, through memory, is several times the code to compile
        for member, value in members.items():
            array = model.set(builder, array, value, member)
        return array
    if isinstance(kind, types.CPointer):
        return context.unpack_value(builder, kind.dtype, builder.inttoptr(word(0), context.get_value_type(kind)))
    if kind == types.float64:
        return builder.bitcast(word(0), ir.DoubleType())
    return context.cast(builder, word(0), types.int64, kind)


@extending.lower_setattr_generic(ViewType)
def _write_scalar(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    kind, offset = signature.args[0].fields[name]
    if not isinstance(kind, types.CPointer):
        raise TypingError(f"{name} is not a Scalar")
    address = builder.inttoptr(builder.load(builder.gep(args[0], [WORD(offset)])), context.get_value_type(kind))
    context.pack_value(builder, kind.dtype, context.cast(builder, args[1], signature.args[1], kind.dtype), address)
