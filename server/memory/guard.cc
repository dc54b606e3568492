#include "server/memory/guard.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include "kernels/runtime/scratch.h"
#include "server/memory/allocator.h"

namespace lanewise {
namespace {

using std::chrono::milliseconds;

// Freed memory goes back to the system between one and two periods after its last use.
constexpr std::chrono::seconds kGiveBackPeriod(3);
// No network delivers bytes faster than this, so the guard may sleep for as long as the free memory
// would last at this rate.
constexpr int64_t kMostBytesPerMillisecond = 4'000'000;

}  // namespace

MemoryGuard::MemoryGuard(int64_t ceiling, const Budget& models, Budget& calls,
                         std::function<bool(int64_t)> shed)
    : ceiling_(ceiling),
      models_(models),
      calls_(calls),
      shed_(std::move(shed)),
      program_(Unaccounted(ResidentBytes())),
      baseline_(program_),
      thread_([this](const std::stop_token& stop) { Watch(stop); }) {}

int64_t MemoryGuard::Unaccounted(int64_t resident) const {
  return resident - models_.used() - calls_.used();
}

int64_t MemoryGuard::Room(int64_t resident) const {
  const int64_t allowed = baseline_ + calls_.limit() + Scratch::kMaxIdleBytes;
  return std::min(ceiling_ - resident, allowed - Unaccounted(resident));
}

int64_t MemoryGuard::Enforce() {
  int64_t resident = ResidentBytes();
  baseline_ = std::clamp(Unaccounted(resident), program_, baseline_);
  if (Room(resident) >= 0) return Room(resident);
  Scratch::FreeIdle(/*all=*/true);
  GiveBackMemory();
  resident = ResidentBytes();
  // If there is no request to shed, the memory belongs to something else, such as an OpenCL driver.
  if (Room(resident) < 0 && !shed_(-Room(resident)))
    baseline_ = std::max(baseline_, Unaccounted(resident));
  return Room(resident);
}

void MemoryGuard::Watch(const std::stop_token& stop) {
  auto next_give_back = std::chrono::steady_clock::now() + kGiveBackPeriod;
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any sleep;  // Only a request to stop wakes it early.
  for (milliseconds pause(0);
       !sleep.wait_for(lock, stop, pause, [&] { return stop.stop_requested(); });) {
    pause = milliseconds(std::clamp<int64_t>(Enforce() / kMostBytesPerMillisecond, 2, 500));
    if (std::chrono::steady_clock::now() < next_give_back) continue;
    next_give_back += kGiveBackPeriod;
    Scratch::FreeIdle(/*all=*/false);
    // Recent calls will want their pages again: for the bytes as they arrive, the parsed request
    // and the reply, which seldom fit together without gaps.
    const int64_t peak = calls_.TakePeak();
    GiveBackMemory(peak == 0 ? 0 : 4 * peak + (int64_t{8} << 20));
  }
}

}  // namespace lanewise
