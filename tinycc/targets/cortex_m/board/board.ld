/* QEMU loads every section where it runs, into cleared memory. The command line places `large_memory`, of 16 MB. */
ENTRY(reset)
stack_top = 0x20400000;
SECTIONS {
    .text 0 : { KEEP(*(.vectors)) *(.text*) *(.ARM.exidx*) }
    .rodata large_memory : { *(.rodata*) }
    .data : { *(.data*) }
    .bss : { *(.bss*) *(COMMON) large_memory_end = .; }
    end = 0x20000000; /* newlib's heap grows from here towards the stack */
}
ASSERT(large_memory_end - large_memory <= 16M, "the model does not fit the emulator's 16 MB")
