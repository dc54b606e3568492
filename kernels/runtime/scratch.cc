#include "kernels/runtime/scratch.h"

#include <mutex>
#include <vector>

#include "kernels/base/status_macros.h"

namespace lanewise {
namespace {

struct Store {
  std::mutex mutex;
  std::vector<AlignedBuffer> idle;  // The last one is the likeliest to be in cache.
  int64_t idle_bytes = 0;
};

// Never destroyed: other threads may still be at work when the program exits.
Store& TheStore() {
  static auto* const store = new Store;
  return *store;
}

AlignedBuffer TakeNewest() {
  Store& store = TheStore();
  const std::lock_guard lock(store.mutex);
  if (store.idle.empty()) return {};
  AlignedBuffer buffer = std::move(store.idle.back());
  store.idle.pop_back();
  store.idle_bytes -= buffer.size();
  return buffer;
}

}  // namespace

absl::StatusOr<Scratch> Scratch::Borrow(int64_t size) {
  // A buffer that is too small is replaced, so there are never more buffers than borrowers.
  AlignedBuffer buffer = TakeNewest();
  if (buffer.size() < size) {
    LANEWISE_ASSIGN_OR_RETURN(buffer, AlignedBuffer::Allocate(size));
  }
  return Scratch(std::move(buffer));
}

Scratch::~Scratch() {
  if (buffer_.size() == 0) return;
  Store& store = TheStore();
  const std::lock_guard lock(store.mutex);
  if (store.idle_bytes + buffer_.size() > kMaxIdleBytes) return;
  store.idle_bytes += buffer_.size();
  store.idle.push_back(std::move(buffer_));
}

}  // namespace lanewise
