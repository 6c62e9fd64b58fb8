"""Lets workers and runs share the compiled engine's machine code, as they share JAX's programs."""

import contextlib
import hashlib
import importlib.metadata
import os
from pathlib import Path

from gramian._engines.host.compiled import jit


@contextlib.contextmanager
def kept_in(folder):
    """The IR is still written and verified each time. Only LLVM's work on the same IR is saved."""
    if isinstance(target := jit.host(), str):
        yield
        return
    import llvmlite.binding as llvm

    folder.mkdir(parents=True, exist_ok=True)
    settings = target, importlib.metadata.version("llvmlite"), Path(jit.__file__).read_bytes()
    create = llvm.create_mcjit_compiler

    def create_with_cache(module, machine):
        path = folder / hashlib.sha256(f"{settings}{module}".encode()).hexdigest()

        def store(_, code):
            partial = path.with_suffix(f".{os.getpid()}")
            partial.write_bytes(code)
            with contextlib.suppress(PermissionError):  # Windows, while another worker reads it
                partial.replace(path)

        engine = create(module, machine)
        engine.set_object_cache(store, lambda _: path.read_bytes() if path.exists() else None)
        return engine

    llvm.create_mcjit_compiler = create_with_cache
    yield
    llvm.create_mcjit_compiler = create
