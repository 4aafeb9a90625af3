/* Start-up code for QEMU's virt machine. picolibc's standard streams go through semihosting. */
    .option arch, +zicsr
    .section .vectors, "ax"
    .global reset
reset:
    la sp, stack_top
    la tp, thread_data
    la t0, fault
    csrw mtvec, t0
#ifdef __riscv_flen
    li t0, 1 << 13 /* mstatus.FS: allow the FPU */
    csrs mstatus, t0
#endif
    call board_open_files
    call main
    call exit

    .balign 4
fault:
    la sp, stack_top
    call board_fault
