/* L32R reaches 256 KB backwards, so each function's literals stay just before it, in the object's order. */
ENTRY(_start)
SECTIONS {
    . = 0x200000;
    .vectors : { KEEP(*(.vectors)) }
    .text : SUBALIGN(4) { *(.literal .text .literal.* .text.*) }
    .rodata : { *(.rodata .rodata.*) }
    /* QEMU is far slower to write to a page that holds code. */
    .data ALIGN(4096) : { *(.data .data.*) }
    .bss ALIGN(4096) : { *(.bss .bss.* COMMON) }
}
