"""Whole functions in file-scope assembly, which build the same under every compiler flag."""

from collections.abc import Iterable, Sequence

from tinycc.kernel.contract import Routine


def assembly_routine(
    stem: str, parameters: str, summary: str, lines: Iterable[str], directives: Sequence[str] = ()
) -> Routine:
    """`void name(parameters)`, in a section of its own so that the linker can drop it.

    `summary` gives the tile and the register roles. Local labels are written `.L$self_loop`.
    """
    text = [
        '.pushsection .text.$self,\\"ax\\"',
        ".p2align 2",
        ".global $self",
        *directives,
        "$self:",
        *(line if line.endswith(":") else f"  {line}" for line in lines),
        ".size $self, . - $self",
        ".popsection",
    ]
    quoted = "\n".join(f'    "{line}\\n"' for line in text)
    comment = summary.strip().replace("\n", "\n * ")
    # Without __extension__, -pedantic objects to so long a string.
    source = f"/* {comment} */\nvoid $self({parameters});\n__extension__ __asm__(\n{quoted});"
    return Routine.named_by_content(stem, source)
