// The process's memory, as the allocator and the system see it.
//
// The server links tcmalloc, which has one pool of pages for all threads and keeps what is freed.
// So a warm call takes no page faults, and memory goes back to the system only when we say so.
#pragma once

#include <cstdint>

namespace lanewise {

// From then on, freed memory is kept, and a large buffer is refused if it would take BytesInUse
// past `ceiling`.
void SetUpAllocator(int64_t ceiling);

// Allocated and not yet freed, whether or not it has been touched.
int64_t BytesInUse();
// What counts against a memory limit. It leaves out files, which the system can drop.
int64_t ResidentBytes();

// Gives freed memory back to the system, but for `keep` bytes of it.
void GiveBackMemory(int64_t keep = 0);

}  // namespace lanewise
