"""Writes LLVM's textual IR.

A vector may be any number of lanes wide. LLVM splits it into the target's registers, which is how
the loops here are unrolled. The only fast-math flag is `contract`.
"""

from gramian._engines.host.compiled.ir.code import Code, Module, Variable
from gramian._engines.host.compiled.ir.values import DOUBLE, INDEX, Pointer, Type, Value

__all__ = ["DOUBLE", "INDEX", "Code", "Module", "Pointer", "Type", "Value", "Variable"]
