"""Turns IR into machine code with llvmlite, and keeps the most recently used in memory."""

import collections
import ctypes
import functools
import os
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any

from gramian._engines.host.compiled.ir import Module
from gramian._engines.host.compiled.target import Target

MOST_KEPT = 128

# Held round every use of LLVM and across fork, so that a child never inherits one half done.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


@functools.cache
def host() -> Target | str:
    """This machine, or why nothing can be compiled on it."""
    with _lock:
        try:
            import llvmlite.binding as llvm
        except (ImportError, OSError) as error:
            return f"llvmlite cannot be imported ({error}); run: pip install llvmlite"
        from llvmlite import __version__ as version

        if llvm.llvm_version_info < (20,):
            return f"llvmlite {version} is older than 0.45; run: pip install --upgrade llvmlite"
        try:
            llvm.check_jit_execution()
        except OSError:
            return "this system forbids executable memory"
        target = Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), "")
        if not (target.is_arm or target.triple.startswith("x86_64")):
            return f"only x86-64 and AArch64 are supported, not {target.triple}"
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        return target._replace(features=llvm.get_host_cpu_features().flatten())


def machine_for(target: Target) -> Any:
    import llvmlite.binding as llvm

    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, jit=True
    )


class Routine:
    """A module's machine code, which lives for as long as this object does."""

    def __init__(self, module: Module, target: Target) -> None:
        import llvmlite.binding as llvm

        context = llvm.create_context()  # its own, so that nothing is shared with Numba
        parsed = llvm.parse_assembly(f'target triple = "{target.triple}"\n{module}', context)
        parsed.verify()
        engine = llvm.create_mcjit_compiler(parsed, machine_for(target))
        engine.finalize_object()
        self.addresses = {name: engine.get_function_address(name) for name in module.functions}
        weakref.finalize(self, _retired.append, (engine, context)).atexit = False
        self._run = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(self.addresses.get("run", 0))

    def run(self, frame: bytes) -> None:
        """Calls the function of that name, with the interpreter lock released."""
        self._run(frame)


# Any thread may drop the last reference, so the code is freed later, under the lock.
_retired: list[tuple[Any, Any]] = []
_kept: collections.OrderedDict[Hashable, Routine] = collections.OrderedDict()


def compiled(write: Callable[..., Module], *arguments: Hashable) -> Routine:
    """`write(*arguments)` for this machine, compiled unless it has been lately."""
    key, target = (write, arguments), host()
    assert isinstance(target, Target)
    with _lock:
        if key not in _kept:
            _kept[key] = Routine(write(*arguments), target)
            if len(_kept) > MOST_KEPT:
                _kept.popitem(last=False)
            while _retired:
                for owner in _retired.pop():
                    owner.close()
        _kept.move_to_end(key)
        return _kept[key]
