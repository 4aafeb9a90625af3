/* QEMU loads every section where it runs, into 128 MB of cleared memory, and starts at the first byte. */
ENTRY(reset)
stack_top = 0x88000000;
SECTIONS {
    .text 0x80000000 : { KEEP(*(.vectors)) *(.text*) }
    .rodata : { *(.rodata* .srodata*) }
    /* QEMU slows down wherever a page that holds code is written. */
    .data : ALIGN(4K) { *(.data* .sdata*) }
    .tdata : { thread_data = .; *(.tdata* .tbss*) }
    .bss : { *(.bss* .sbss*) *(COMMON) data_end = .; }
}
ASSERT(data_end <= stack_top - 4M, "the model does not fit the emulator's 128 MB")
