"""The kernel IR and the machine code of a module, for --dump-ir."""

from tinycc.codegen.emit.functions import Module
from tinycc.kernel.printer import to_text


def kernel_ir(module: Module) -> str:
    """The drivers of the build for the target, and the functions that they call."""
    return _routines(module, assembly=False)


def machine_code(module: Module) -> str:
    return _routines(module, assembly=True)


def _routines(module: Module, assembly: bool) -> str:
    chosen = (x for x in module.library if x.is_assembly == assembly and module.builds.best in x.builds)
    return "\n".join(f"# {x.symbol}, for {', '.join(x.layers)}\n{to_text(x.routine)}" for x in chosen)
