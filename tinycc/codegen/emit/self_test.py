"""C that runs stored samples on the user's board."""

from collections.abc import Sequence

from tinycc.codegen.emit.sources import Sources
from tinycc.compiler.types import Array, DType
from tinycc.errors import TinyccError


def self_test_files(
    sources: Sources, inputs: Sequence[Array], outputs: Sequence[Array], allowances: Sequence[float]
) -> dict[str, bytes]:
    """Each array has a first axis of samples. Each output's elements may be off by its allowance."""
    name = sources.name
    if any(port.type.dtype == DType.FLOAT16 for port in sources.outputs):
        raise TinyccError("--self-test cannot compare float16 outputs in C99; give the model float32 outputs")
    if sources.options.stream_input:
        inputs = [sources.program.network.as_pushed(inputs[0]), *inputs[1:]]
    context = {
        "count": len(outputs[0]),
        "vectors": list(zip([*sources.inputs, *sources.outputs], [*inputs, *outputs], strict=True)),
        "allowances": list(zip(sources.outputs, allowances, strict=True)),
    }
    templates = {f"{name}_self_test.h": "self_test.h", f"{name}_self_test.c": "self_test.c"}
    if not sources.options.weights_blob:  # Only the firmware knows where a blob is.
        templates["self_test/main.c"] = "self_test_main.c"
    texts = {file: sources.render(template, **context) for file, template in templates.items()}
    texts |= sources.runtime_files(["tinycc_cycles.h"])
    return {file: text.encode() for file, text in texts.items()}
