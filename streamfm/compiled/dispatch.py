"""Loops over a tuple of unlike things, unrolled when a kernel is compiled."""

import sys
from collections.abc import Callable
from typing import Any

from numba.core import types
from numba.extending import intrinsic

from streamfm.compiled.intrinsics import F32


def for_each(*names: str) -> Callable[..., Any]:
    """Makes `f(items, *arguments)`, which calls `name(item, *arguments)` for each named tuple and sums the float32s.

    The function is the first of these names in the module of the item's class; with none, the item is passed over.
    It gets only as many arguments as it takes. Of an argument that is a plain tuple, each item gets its own element.
    """

    def typed(typing: Any, items: Any, *arguments: Any) -> Any:
        kinds, calls = (items, *arguments), []
        is_zipped = [isinstance(kind, types.BaseAnonymousTuple) for kind in kinds]
        for number, item in enumerate(items):
            members = vars(sys.modules[item.instance_class.__module__])
            if function := next((members[name] for name in names if name in members), None):
                own = [kind[number] if zipped else kind for kind, zipped in zip(kinds, is_zipped, strict=True)]
                callee = typing.resolve_value_type(function)
                calls.append((number, callee, callee.get_call_type(typing, own[: function.__code__.co_argcount], {})))

        def generate(context: Any, builder: Any, _: Any, packed: Any) -> Any:
            values = [packed[0], *(builder.extract_value(packed[1], at) for at in range(len(arguments)))]
            total = F32(-0.0)  # which LLVM need not add
            for number, callee, signature in calls:
                taken = zip(values[: len(signature.args)], is_zipped, strict=False)
                own = [builder.extract_value(value, number) if zipped else value for value, zipped in taken]
                result = context.get_function(callee, signature)(builder, own)
                if signature.return_type != types.none:
                    total = builder.fadd(total, context.cast(builder, result, signature.return_type, types.float32))
            return total

        return types.float32(items, types.StarArgTuple.from_types(arguments)), generate

    function: Callable[..., Any] = intrinsic(typed)
    return function
