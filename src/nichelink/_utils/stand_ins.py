"""`min`, `max`, `np.empty` and `np.zeros` as a few instructions within a kernel, through numba's private API.

numba writes these in Python, and compiles them again for each type, constant and set of options: a hundred times for
the standard tools. The stand-ins go straight to the functions of numba's in which those end, so results are the same.
"""

import operator
from typing import Any

from numba.core import cgutils, ir, types
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.errors import TypingError
from numba.core.ir_utils import build_definitions, find_callname, guard
from numba.core.typing.npydecl import parse_shape
from numba.extending import intrinsic


def _extreme_of_two(beats: Any) -> Any:
    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        from numba.cpython.builtins import do_minmax  # Loading a cached kernel does without this module.

        return do_minmax(context, builder, signature.args, arguments, beats)

    @intrinsic
    def extreme(typing_context: Any, first: Any, second: Any) -> Any:
        common_type = typing_context.unify_types(first, second)
        return common_type(first, second), write

    return extreme


def _new_array(*, is_zeroed: bool, has_dtype: bool) -> Any:
    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        from numba.np.arrayobj import _empty_nd_impl, _parse_empty_args

        array_type, shape = _parse_empty_args(context, builder, signature, arguments)
        array = _empty_nd_impl(context, builder, array_type, shape)
        if is_zeroed:
            cgutils.memset(builder, array.data, builder.mul(array.itemsize, array.nitems), 0)
        return array._getvalue()

    def of_floats(typing_context: Any, shape: Any) -> Any:
        return types.Array(types.float64, parse_shape(shape), "C")(shape), write

    def of_dtype(typing_context: Any, shape: Any, dtype: Any) -> Any:
        if not isinstance(dtype, types.DTypeSpec):
            raise TypingError(f"A kernel names its dtype as NumPy does, such as np.float64, not as {dtype}.")
        return types.Array(dtype.dtype, parse_shape(shape), "C")(shape, dtype), write

    return intrinsic(of_dtype if has_dtype else of_floats)


_STAND_INS = {
    ("min", "builtins", 2): _extreme_of_two(operator.lt),
    ("max", "builtins", 2): _extreme_of_two(operator.gt),
    ("empty", "numpy", 1): _new_array(is_zeroed=False, has_dtype=False),
    ("empty", "numpy", 2): _new_array(is_zeroed=False, has_dtype=True),
    ("zeros", "numpy", 1): _new_array(is_zeroed=True, has_dtype=False),
    ("zeros", "numpy", 2): _new_array(is_zeroed=True, has_dtype=True),
}
"""By a function's name, its module and its number of arguments. Other calls stay as they are."""


@register_pass(mutates_CFG=False, analysis_only=False)
class UseStandIns(FunctionPass):
    """A step of the compiler, which points those calls at the stand-ins."""

    _name = "nichelink_use_stand_ins"

    def __init__(self) -> None:  # numba requires one.
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        """Change the function's code, and return True, as numba asks of a step that may have."""
        code = state.func_ir
        code._definitions = build_definitions(code.blocks)
        for block in code.blocks.values():
            for call in list(block.find_exprs("call")):
                name, module = guard(find_callname, code, call) or ("", "")
                stand_in = _STAND_INS.get((name, module, len(call.args)))
                if stand_in and not call.kws and not call.vararg:
                    call.func = block.scope.make_temp(call.loc)
                    block.prepend(ir.Assign(ir.Global(name, stand_in, call.loc), call.func, call.loc))
        code._definitions = build_definitions(code.blocks)
        return True
