/* The CRC-32 of zlib and Ethernet, four bits at a time. */
#ifndef TINYCC_CRC32_H
#define TINYCC_CRC32_H

#include <stddef.h>
#include <stdint.h>

static inline uint32_t tinycc_crc32(const uint8_t *data, size_t bytes) {
    uint32_t table[16], crc = 0xffffffffu;
    for (uint32_t nibble = 0; nibble < 16; nibble++) {
        table[nibble] = nibble;
        for (int bit = 0; bit < 4; bit++) table[nibble] = (table[nibble] >> 1) ^ (table[nibble] & 1 ? 0xedb88320u : 0);
    }
    while (bytes--) {
        crc ^= *data++;
        crc = (crc >> 4) ^ table[crc & 15];
        crc = (crc >> 4) ^ table[crc & 15];
    }
    return ~crc;
}

#endif
