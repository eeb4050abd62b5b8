"""The parts that kernels are made of: functions that only compiled code calls.

numba would optimise each one and make machine code of it, and then do both again for every function
above it. Here a step stays LLVM text, so that this work is done once, for the whole kernel.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from numba import extending, types
from numba.core import cgutils, codegen, compiler
from numba.core.registry import cpu_target
from numba.core.typing import templates

from betahat.numerics import arithmetic

_IDLE_PASSES = {"inline_closure_likes", "inline_overloads", "nopython_rewrites"}


class _OptimisedOnce(codegen.JITCodeLibrary):
    def add_ir_module(self, module: Any) -> None:
        """Loops are left as written: unrolled, they take longer to compile and spill registers."""
        for function in module.functions:
            if function.blocks:
                function.attributes.add("optsize")
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        """Left to the passes over the whole kernel."""
        module.data_layout = self._codegen._data_layout


class _LinkedOnly(_OptimisedOnce):
    def _optimize_final_module(self) -> None:
        """Left to the kernel."""

    def _finalize_final_module(self) -> None:
        self._finalized = True


class ShortPipeline(compiler.CompilerBase):
    """numba's passes, but for those that look for closures and array expressions: none is used."""

    def define_pipelines(self) -> list[Any]:
        if self.state.library is None:
            self.state.library = _OptimisedOnce(self.state.targetctx.codegen(), "kernel")
            self.state.library.enable_object_caching()
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.passes[:] = [each for each in manager.passes if each[0].name() not in _IDLE_PASSES]
        manager.finalize()
        return [manager]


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
        return compiler.compile_extra(
            *contexts, function, kinds, None, flags, {}, library, ShortPipeline
        )

    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        callee = compiled(*signature.args)
        context.add_linking_libs([callee.library])
        return context.call_internal(builder, callee.fndesc, signature, values)

    declare(function, lambda *kinds: compiled(*kinds).signature.return_type)
    extending.lower_builtin(function, types.VarArg(types.Any))(call)
    return function


def call_by_symbol(function: Callable[..., None], symbol: str, kinds: tuple[Any, ...]) -> None:
    """Let compiled code call a function whose machine code is linked under this name."""

    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        convention = context.call_conv
        kind = convention.get_function_type(types.none, kinds)
        callee = cgutils.get_or_insert_function(builder.module, kind, symbol)
        cast = list(map(partial(context.cast, builder), values, signature.args, kinds))
        return convention.call_function(builder, callee, types.none, kinds, cast)[1]

    declare(function, lambda *_: types.none)
    extending.lower_builtin(function, types.VarArg(types.Any))(call)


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
