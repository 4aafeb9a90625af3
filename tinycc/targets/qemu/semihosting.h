/* For a chip's start-up code. */
#ifndef SEMIHOSTING_H
#define SEMIHOSTING_H

/* Must come before main(). */
void board_open_files(void);

/* Stops the emulator with the status of a CPU fault. */
void board_fault(void);

#endif
