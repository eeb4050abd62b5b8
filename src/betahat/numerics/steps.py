"""The parts that kernels are made of: functions that only compiled code calls.

numba would optimise each one and make machine code of it, and then do both again for every function
above it. Here a step stays LLVM text, so that this work is done once, for the whole kernel.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba import extending, types
from numba.core import codegen, compiler
from numba.core.registry import cpu_target
from numba.core.typing import templates

from betahat.numerics import arithmetic


class _LinkedOnly(codegen.JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        """Left to the kernel."""

    def _finalize_final_module(self) -> None:
        self._finalized = True


def declare(function: Any, result: Callable[..., Any]) -> None:
    """Tell numba a function's type. `result` gives it from the arguments' types, or gives None."""

    class Template(templates.AbstractTemplate):
        key = function

        def generic(self, args: Any, _: Any) -> Any:
            kind = result(*args)
            return None if kind is None else templates.signature(kind, *args)

    templates.infer_global(function, types.Function(Template))


def step(function: Callable[..., Any], inlined: bool = False) -> Any:
    """A part of a kernel. It takes its arguments by position, and allocates no array."""

    @cache
    def compiled(*kinds: Any) -> Any:
        flags: Any = compiler.Flags()
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        flags.error_model, flags.nrt, flags.forceinline = "numpy", False, inlined
        contexts = cpu_target.typing_context, cpu_target.target_context
        library = _LinkedOnly(contexts[1].codegen(), function.__name__)
        return compiler.compile_extra(*contexts, function, kinds, None, flags, {}, library)

    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        callee = compiled(*signature.args)
        context.add_linking_libs([callee.library])
        return context.call_internal(builder, callee.fndesc, signature, values)

    declare(function, lambda *kinds: compiled(*kinds).signature.return_type)
    extending.lower_builtin(function, types.VarArg(types.Any))(call)
    return function


def inline(function: Callable[..., Any]) -> Any:
    """A step small enough to be merged into its caller."""
    return step(function, inlined=True)


for _function in (
    arithmetic.two_sum,
    arithmetic.renormalize,
    arithmetic.halves,
    arithmetic.two_product,
    arithmetic.add,
    arithmetic.accumulate,
    arithmetic.multiply,
    arithmetic.divide,
    arithmetic.square_root,
):
    inline(_function)
