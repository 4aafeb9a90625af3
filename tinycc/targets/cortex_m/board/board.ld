/* QEMU loads every section where it runs, into cleared memory. The command line places `code_start`,
 * `large_memory`, of 16 MB, and newlib's heap, which grows from `end` towards `stack_top`. */
ENTRY(reset)
SECTIONS {
    .text code_start : { KEEP(*(.vectors)) *(.text*) *(.ARM.exidx*) }
    .rodata large_memory : { *(.rodata*) }
    .data : { *(.data*) }
    .bss : { *(.bss*) *(COMMON) large_memory_end = .; }
}
ASSERT(large_memory_end - large_memory <= 16M, "the model does not fit the emulator's 16 MB")
