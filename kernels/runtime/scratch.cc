#include "kernels/runtime/scratch.h"

#include <algorithm>
#include <mutex>
#include <thread>
#include <vector>

#include "kernels/base/status_macros.h"
#include "kernels/runtime/spin.h"

namespace lanewise {
namespace {

struct Idle {
  AlignedBuffer buffer;
  std::thread::id last_user;
  bool seen_idle = false;  // Whether a call of FreeIdle has already found it idle.
};

struct Store {
  std::mutex mutex;
  std::vector<Idle> idle;  // Oldest first.
  int64_t idle_bytes = 0;
};

// Never destroyed: other threads may still be at work when the program exits.
Store& TheStore() {
  static auto* const store = new Store;
  return *store;
}

// Takes an idle buffer of the right class, or returns an empty one. It prefers the buffer that this
// thread used last, which is the likeliest to be in its core's cache.
AlignedBuffer TakeWarmest(int64_t size, int64_t most) {
  Store& store = TheStore();
  const std::unique_lock lock = LockSoon(store.mutex);
  const auto fits = [&](const Idle& idle) {
    const int64_t has = idle.buffer.size();
    return has <= most && (has >= Scratch::kLargeBytes) == (size >= Scratch::kLargeBytes);
  };
  auto found = std::find_if(store.idle.rbegin(), store.idle.rend(), [&](const Idle& idle) {
    return idle.last_user == std::this_thread::get_id() && fits(idle);
  });
  if (found == store.idle.rend()) found = std::find_if(store.idle.rbegin(), found, fits);
  if (found == store.idle.rend()) return {};
  AlignedBuffer buffer = std::move(found->buffer);
  store.idle.erase(std::next(found).base());
  store.idle_bytes -= buffer.size();
  return buffer;
}

}  // namespace

absl::StatusOr<Scratch> Scratch::Borrow(int64_t size, int64_t most) {
  // A buffer that is too small is replaced, so that small ones do not pile up.
  AlignedBuffer buffer = TakeWarmest(size, most);
  if (buffer.size() < size) {
    LANEWISE_ASSIGN_OR_RETURN(buffer, AlignedBuffer::Allocate(size));
  }
  return Scratch(std::move(buffer));
}

void Scratch::FreeIdle(bool all) {
  // The buffers are moved here so that they are freed after the lock is released.
  std::vector<AlignedBuffer> freed;
  Store& store = TheStore();
  const std::lock_guard lock(store.mutex);
  for (Idle& idle : store.idle) {
    if (!std::exchange(idle.seen_idle, true) && !all) continue;
    store.idle_bytes -= idle.buffer.size();
    freed.push_back(std::move(idle.buffer));
  }
  std::erase_if(store.idle, [](const Idle& idle) { return idle.buffer.size() == 0; });
}

Scratch::~Scratch() {
  if (buffer_.size() == 0) return;
  Store& store = TheStore();
  const std::unique_lock lock = LockSoon(store.mutex);
  if (store.idle_bytes + buffer_.size() > kMaxIdleBytes) return;
  store.idle_bytes += buffer_.size();
  store.idle.push_back({std::move(buffer_), std::this_thread::get_id()});
}

}  // namespace lanewise
