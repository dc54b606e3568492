#include "kernels/base/aligned_buffer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "kernels/base/memory_meter.h"
#include "kernels/base/sizes.h"
#include "kernels/base/status_macros.h"

namespace lanewise {
namespace {

constexpr int64_t kMapFrom = int64_t{128} << 10;
constexpr int64_t kHugePage = int64_t{2} << 20;

std::atomic<int64_t> mapped_bytes = 0;
std::atomic<absl::Status (*)()> host_check = nullptr;

// Maps `size` bytes at a huge-page boundary, by mapping more and trimming both ends.
void* Map(int64_t size) {
  const int64_t length = RoundUp(size, sysconf(_SC_PAGESIZE));
  void* mapping =
      mmap(nullptr, length + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;  // NOLINT(performance-no-int-to-ptr)
  const auto lead = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(mapping) % kHugePage);
  char* start = static_cast<char*>(mapping) + lead;
  if (lead > 0) munmap(mapping, lead);
  munmap(start + length, kHugePage - lead);
  if (length >= kHugePage) madvise(start, length, MADV_HUGEPAGE);  // Advice: refusal is harmless.
  mapped_bytes += size;
  return start;
}

void* FromHeap(int64_t size) {
  void* memory = std::aligned_alloc(kCacheLine, RoundUp(size + 1, kCacheLine));
  if (memory != nullptr) std::memset(memory, 0, size);
  return memory;
}

}  // namespace

absl::StatusOr<AlignedBuffer> AlignedBuffer::Allocate(int64_t size) {
  constexpr int64_t kBeyondAnyMachine = int64_t{1} << 56;
  LANEWISE_RETURN_IF_ERROR(ScopedMemoryMeter::Charge(size));
  AlignedBuffer buffer;
  if (size < kMapFrom) {
    buffer.memory_ = {FromHeap(size), Release{size}};
  } else if (size < kBeyondAnyMachine) {
    buffer.memory_ = {Map(size), Release{size}};
  }
  if (!buffer.memory_) {
    return absl::ResourceExhaustedError(absl::StrCat("cannot allocate ", size, " bytes"));
  }
  if (const auto check = host_check.load(); check != nullptr && size >= kMapFrom)
    LANEWISE_RETURN_IF_ERROR(check());
  return buffer;
}

int64_t AlignedBuffer::MappedBytes() { return mapped_bytes; }

void AlignedBuffer::SetCheck(absl::Status (*check)()) { host_check = check; }

void AlignedBuffer::Release::operator()(void* memory) const {
  if (size >= kMapFrom) {
    munmap(memory, size);
    mapped_bytes -= size;
  } else {
    std::free(memory);
  }
}

}  // namespace lanewise
