/* Flash, its caches and its one bus, and the accesses that fault. RAM never makes a core wait. */
#include <stdlib.h>

#include "machine.h"

static Cache *make_cache(int bytes) {
    Cache *cache = malloc(sizeof *cache);
    cache->sets = bytes / LINE_BYTES / machine.chip.ways;
    cache->ways = calloc(bytes / LINE_BYTES, sizeof *cache->ways);
    return cache;
}

static void give_own_caches(Core *core) {
    core->code_cache = make_cache(machine.chip.code_cache_bytes);
    core->data_cache = machine.chip.data_cache_bytes ? make_cache(machine.chip.data_cache_bytes) : core->code_cache;
}

void make_caches(void) {
    Core *first = &machine.cores[0], *second = &machine.cores[1];
    give_own_caches(first);
    if (machine.chip.cores_share_caches) {
        second->code_cache = first->code_cache;
        second->data_cache = first->data_cache;
    } else {
        give_own_caches(second);
    }
}

/* A miss queues for the bus. A hit on a line that the other core is still fetching waits for it to arrive. */
void read_flash(Core *core, u32 address) {
    bool is_code = address < machine.code_end; /* Literals lie with the code. */
    Cache *cache = is_code ? core->code_cache : core->data_cache;
    u32 line = address / LINE_BYTES;
    Way *set = cache->ways + (line & (cache->sets - 1)) * machine.chip.ways;
    int way = 0;
    while (way < machine.chip.ways - 1 && set[way].line != line) way++;

    Way found = set[way];
    u64 time = time_of(core);
    if (found.line != line) {
        machine.bus_free = (time > machine.bus_free ? time : machine.bus_free) + machine.miss_cycles;
        found = (Way){line, machine.bus_free};
        core->misses++;
    }
    for (; way > 0; way--) set[way] = set[way - 1];
    set[0] = found;
    if (found.arrival > time) core->waited += found.arrival - time;
}

/* Any access that is not to aligned RAM. */
u8 *unusual_access(Core *core, u32 address, u32 bytes, bool is_store) {
    u32 last = address + bytes - 1;
    bool aligned = !(address & (bytes - 1));
    if (address < MEMORY_START || address > MEMORY_END - bytes)
        fault(core, "an access to %#x, where no memory is", address);
    if (!aligned && !machine.chip.lx7) fault(core, "an unaligned access of %u bytes at %#x", bytes, address);
    if (address / 16 != last / 16) stall(core, 1);

    if (last >= machine.code_start && address < machine.flash_end) {
        if (is_store) fault(core, "a store to code or constants at %#x", address);
        if (address < machine.code_end && (bytes != 4 || !aligned))
            fault(core, "a load of %u bytes at %#x, in code memory, which is read only by words", bytes, address);
        if (address >= machine.flash_start) read_flash(core, address);
        if (last / LINE_BYTES != address / LINE_BYTES) read_flash(core, last);
    }
    return machine.memory + address;
}
