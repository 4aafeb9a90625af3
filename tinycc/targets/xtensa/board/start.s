# Start-up code for the simulator, whose cores begin with register windows enabled.

    .section .literal, "ax"
    .p2align 2
.Lstack0: .long 0x0ff00000
.Lstack1: .long 0x0ef00000
.Lvectors: .long vectors
.Lmain0: .long board_run_first_core
.Lmain1: .long board_run_second_core

    .macro start_core name, stack, function
    .global \name
    .p2align 2
\name:
    l32r a2, .Lvectors
    wsr a2, vecbase
    l32r a2, \stack
    addi a1, a2, -32
    s32e a2, a1, -12                # the spill handlers look here for the caller's stack pointer
    l32r a4, \function
    callx4 a4
    .endm

    .text
    start_core _start, .Lstack0, .Lmain0
    start_core board_second_start, .Lstack1, .Lmain1

# In RAM, so that marking a layer takes no room in the cache.
    .section .iram1, "ax"
    .global board_host_call, board_mark
    .p2align 2
board_host_call:
    entry a1, 32
    host_call
    retw

    .p2align 2
board_mark:
    entry a1, 32
    mov a3, a2
    movi a2, 4                      # MARK
    host_call
    retw
