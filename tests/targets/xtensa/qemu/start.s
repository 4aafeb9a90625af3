# Start-up code for QEMU's de233_fpu core, which has the ESP32's instructions except MULSH and MULUH.

    .equ STACK_TOP, 0x0ff00000
    .equ WINDOWS_ENABLED, 1 << 18

    .org 0x300
    j exception
    .org 0x3c0                      # a fault inside a handler
fault:
    movi a2, 1                      # exit
    movi a3, 99
    host_call

# Emulates MULSH and MULUH on a copy of the registers, whose address stays in EXCSAVE1. Anything else is a fault.
exception:
    xsr a0, excsave1
    .irp n, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    s32i a\n, a0, 4 * \n
    .endr
    mov a1, a0
    xsr a0, excsave1
    s32i a0, a1, 0
    rsr a0, exccause
    bnez a0, fault
    rsr a0, epc1
    l8ui a2, a0, 0                  # t << 4
    l8ui a3, a0, 1                  # r << 4 | s
    l8ui a4, a0, 2                  # 0xa2 for MULUH, 0xb2 for MULSH
    extui a5, a2, 0, 4
    bnez a5, fault
    movi a5, 0xef
    and a5, a5, a4
    movi a6, 0xa2
    bne a5, a6, fault

    srli a2, a2, 4
    addx4 a2, a2, a1
    l32i a2, a2, 0
    srli a8, a3, 4
    addx4 a8, a8, a1                # where the result goes
    extui a3, a3, 0, 4
    addx4 a3, a3, a1
    l32i a3, a3, 0

    extui a5, a2, 16, 16            # long multiplication in halves, carrying as it goes
    extui a6, a3, 16, 16
    mul16u a7, a2, a3
    extui a7, a7, 16, 16
    mul16u a9, a2, a6
    add a7, a7, a9
    mul16u a9, a5, a3
    mul16u a5, a5, a6
    extui a6, a7, 16, 16
    add a5, a5, a6
    extui a7, a7, 0, 16
    add a7, a7, a9
    extui a7, a7, 16, 16
    add a5, a5, a7
    bbci a4, 4, .Lstore
    sub a6, a5, a3                  # a negative factor was taken as 2^32 too much
    movltz a5, a6, a2
    sub a6, a5, a2
    movltz a5, a6, a3
.Lstore:
    s32i a5, a8, 0

    addi a0, a0, 3
    rsr a2, lend
    bne a0, a2, .Lresume
    rsr a2, lcount
    beqz a2, .Lresume
    addi a2, a2, -1                 # it was the last instruction of a zero-overhead loop
    wsr a2, lcount
    rsr a0, lbeg
.Lresume:
    wsr a0, epc1
    .irp n, 0, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 1
    l32i a\n, a1, 4 * \n
    .endr
    rfe

    .section .literal, "ax"
    .p2align 2
.Lstack: .long STACK_TOP
.Lstatus: .long WINDOWS_ENABLED
.Lvectors: .long vectors
.Lregisters: .long registers
.Lmain: .long main

    .text
    .global _start, board_host_call
    .p2align 2
_start:
    l32r a2, .Lvectors
    wsr a2, vecbase
    l32r a2, .Lregisters
    wsr a2, excsave1
    movi a2, 1
    wsr a2, cpenable
    wsr a2, windowstart
    l32r a2, .Lstack
    addi a1, a2, -32
    s32e a2, a1, -12                # the spill handlers look here for the caller's stack pointer
    l32r a2, .Lstatus
    wsr a2, ps
    rsync
    l32r a4, .Lmain
    callx4 a4
    mov a3, a6
    movi a2, 1                      # exit
    host_call

    .p2align 2
board_host_call:
    entry a1, 32
    host_call
    retw

    .bss
    .p2align 2
registers:
    .space 64
