"""Shortcuts through numba's private API, which halve the time to compile kernels and to load them.

numba optimises each function and turns it into machine code, and then does both again within every caller. That goes
for its own `min` and `np.empty` too. Here a function that Python never calls stays as it is until its caller is ready.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.runtime import rtsys
from numba.core.typed_passes import NopythonRewrites
from numba.core.untyped_passes import InlineInlinables

from nichelink._utils.stand_ins import UseStandIns

_NEEDLESS_STEP = NopythonRewrites
"""It speeds up arithmetic on whole arrays, which no kernel's hot loop has."""

_PYTHON_WRAPPER = "_ZN7cpython"
"""How the name of the function begins through which Python calls compiled code."""

_PYTHON_GLOBALS = "_ZN08NumbaEnv"
"""How the name of the pointer to a function's Python globals begins."""


class OnePassCompiler(Compiler):
    """Compiles a kernel and all that it calls as one piece."""

    def compile_extra(self, func: Callable[..., Any]) -> Any:
        # numba holds its lock, so this reaches no function of another package.
        codegen = self.state.targetctx.codegen()
        usual, codegen._library_class = codegen._library_class, _Library
        try:
            return super().compile_extra(func)
        finally:
            codegen._library_class = usual

    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [(step, words) for step, words in pipeline.passes if step is not _NEEDLESS_STEP]
        pipeline.add_pass_after(UseStandIns, InlineInlinables)
        pipeline.finalize()
        return [pipeline]


class _Library(JITCodeLibrary):
    """The code of one function. Unless Python can call it, it only serves to be linked into its callers."""

    _is_inner = True

    @property
    def codegen(self) -> Any:
        if self._finalized and self._is_inner:  # Without machine code, there is no place for its Python globals.
            return SimpleNamespace(set_env=lambda name, env: None)
        return self._codegen

    def add_ir_module(self, ir_module: Any) -> None:
        if any(function.name.startswith(_PYTHON_WRAPPER) for function in ir_module.functions):
            self._is_inner = False
        if ir_module.name != "cfunc_wrapper":  # It would only let C call one of numba's own functions.
            super().add_ir_module(ir_module)

    def _optimize_functions(self, ll_module: Any) -> None:
        """Do as numba does, but skip the wrapper for Python, and functions that are merely declared."""
        ll_module.data_layout = self._codegen._data_layout
        for function in ll_module.functions:
            if not function.is_declaration and not function.name.startswith(_PYTHON_WRAPPER):
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)

    def _optimize_final_module(self) -> None:
        if not self._is_inner:
            super()._optimize_final_module()

    def _finalize_final_module(self) -> None:
        if self._is_inner:
            self._finalize_dynamic_globals()
            for variable in self._final_module.global_variables:
                if variable.name.startswith(_PYTHON_GLOBALS):  # Callers may drop it, and so need not import its module.
                    variable.linkage = "linkonce_odr"
            self._finalized = True
        else:
            super()._finalize_final_module()


def load_without_compiler(cache: Any, signature: Any, context: Any) -> Any:
    """Load a cached kernel. numba itself would first import all that it can compile, and SciPy's linear algebra."""
    rtsys.initialize(context)
    with cache._guard_against_spurious_io_errors():
        return cache._load_overload(signature, context)
