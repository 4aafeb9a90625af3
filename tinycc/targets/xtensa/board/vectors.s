# The handlers that spill and fill register windows. Start-up code follows this text.

    .macro host_call                # SIMCALL, which the ESP32's assembler lacks
    .byte 0x00, 0x51, 0x00
    .endm

# Spills (s32e) or reloads (l32e) the frame of a CALL4, CALL8 or CALL12. `callee` holds its callee's stack pointer.
    .macro window offset, move, callee, return, base, registers:vararg
    .org \offset
    .irp n, 0, 1, 2, 3
    \move a\n, \callee, 4 * \n - 16
    .endr
    .ifnb \base
    l32e \base, a1, -12
    .set .Lbelow, 0
    .irp n, \registers
    .set .Lbelow, 4 * \n + 4
    .endr
    .irp n, \registers
    \move a\n, \base, 4 * \n - 16 - .Lbelow
    .endr
    .endif
    \return
    .endm

    .section .vectors, "ax"
vectors:
    window 0x000, s32e, a5, rfwo
    window 0x040, l32e, a5, rfwu
    window 0x080, s32e, a9, rfwo, a0, 4, 5, 6, 7
    window 0x0c0, l32e, a9, rfwu, a7, 4, 5, 6, 7
    window 0x100, s32e, a13, rfwo, a0, 4, 5, 6, 7, 8, 9, 10, 11
    window 0x140, l32e, a13, rfwu, a11, 4, 5, 6, 7, 8, 9, 10, 11
