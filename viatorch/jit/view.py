"""How compiled code sees a module: a pointer to a table of its numbers and of where its tensors lie.

Reading `self.weight` builds an array over the tensor's own memory. It has no reference count, so it is free to
pass around; the `View` keeps the memory alive. Nothing can be assigned to `self`, so no write is lost.
"""

import functools
import zlib
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core.typing import templates
from numba.np.arrayobj import populate_array

WORD = ir.IntType(64)
RULES: dict[str, dict[str, Callable[..., Any]]] = {}  # by class key, then by method name


class ViewType(types.Type):
    """A module's class, and the type and place in the table of each of its fields."""

    def __init__(self, owner: str, fields: dict[str, tuple[Any, int]]) -> None:
        self.owner, self.fields = owner, fields
        self.layout = (owner, tuple(fields.items()))
        super().__init__(owner)

    @property
    def key(self) -> Any:
        return self.layout

    @property
    def mangling_args(self) -> Any:
        return self.owner, [zlib.crc32(self.describe().encode())]

    def describe(self) -> str:
        kinds = {
            name: kind.describe() if isinstance(kind, ViewType) else kind for name, (kind, _) in self.fields.items()
        }
        return f"{self.owner}{kinds}"


class View:
    """The table of one module. `values` holds arrays, numbers and the views of submodules, by name."""

    def __init__(self, owner: str, values: dict[str, Any]) -> None:
        self.values = values
        fields, words = {}, list[int]()
        for name, value in values.items():
            fields[name] = numba.typeof(value), len(words)
            if isinstance(value, View):
                words += value.table.tolist()
            elif isinstance(value, np.ndarray):
                words += value.ctypes.data, *value.shape, *value.strides
            else:
                words.append(int(np.float64(value).view(np.int64)) if isinstance(value, float) else value)
        self.table: np.ndarray = np.array(words, np.int64)
        self.address = self.table.ctypes.data
        self._numba_type_ = ViewType(owner, fields)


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
            return kind.fields[name][0]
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
        array, item = context.make_array(kind)(context, builder), context.get_data_type(kind.dtype)
        shape, strides = ([word(first + i) for i in range(kind.ndim)] for first in (1, 1 + kind.ndim))
        data = builder.inttoptr(word(0), item.as_pointer())
        populate_array(array, data, shape, strides, itemsize=context.get_abi_sizeof(item), meminfo=None)
        return array._getvalue()
    if kind == types.float64:
        return builder.bitcast(word(0), ir.DoubleType())
    return context.cast(builder, word(0), types.int64, kind)
