// The process's memory, as the allocator and the system see it.
//
// The server links tcmalloc, which has one pool of pages for all threads and keeps what is freed.
// So a warm call takes no page faults, and memory goes back to the system only when we say so.
#pragma once

#include <cstdint>

namespace lanewise {

// Makes the allocator keep freed memory, and makes a large buffer's allocation fail if it would
// take BytesInUse past `ceiling`.
void SetUpAllocator(int64_t ceiling);

// The bytes that are allocated and not yet freed, whether or not they have been touched.
int64_t BytesInUse();
// The resident memory that counts against a container's limit. Pages of files are left out, since
// the system can drop them.
int64_t ResidentBytes();

// Gives freed memory back to the system, except for `keep` bytes of it.
void GiveBackMemory(int64_t keep = 0);

}  // namespace lanewise
