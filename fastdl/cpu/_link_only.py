"""Compiling a function for its callers alone.

Numba makes machine code for every function, although callers copy in its LLVM code instead. For
nested inline functions that is a tenth of a cold start.
"""

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _Library(JITCodeLibrary):
    def _finalize_specific(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # Keeps the copy that callers get.
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"  # LLVM emits no code for these.
        super()._finalize_specific()


class LinkOnly(Compiler):
    """A ``pipeline_class`` for functions that only other compiled code calls, and by name."""

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Library(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)
