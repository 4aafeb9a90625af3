/* .text and .rodata are in flash, and the rest in RAM, in the order that the simulator expects.
 * L32R reaches 256 KB backwards, so each function's literals stay just before it, in the object's order. */
ENTRY(_start)
SECTIONS {
    . = 0x200000;
    .vectors : { KEEP(*(.vectors)) }
    .iram1 : SUBALIGN(4) { *(.iram1*.literal .literal.iram1*) *(.iram1*) }
    .text ALIGN(32) : SUBALIGN(4) { *(.literal .text .literal.* .text.*) }
    .rodata : { *(.rodata .rodata.*) }
    .data ALIGN(4096) : { *(.dram1*) *(.data .data.*) }
    .bss ALIGN(4096) : { *(.bss .bss.* COMMON) }
}
