#include "server/memory/guard.h"

#include <algorithm>

#include "kernels/runtime/scratch.h"
#include "server/memory/allocator.h"

namespace lanewise {
namespace {

using std::chrono::milliseconds;

// Memory is given back between one and two of these after its last use.
constexpr std::chrono::seconds kGiveBackPeriod(3);
// No network fills memory faster, so the guard can sleep for as long as its room would last.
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
      thread_([this] { Watch(); }) {}

MemoryGuard::~MemoryGuard() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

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
  // With no request to blame, the memory is something else's, such as an OpenCL driver's.
  if (Room(resident) < 0 && !shed_(-Room(resident)))
    baseline_ = std::max(baseline_, Unaccounted(resident));
  return Room(resident);
}

void MemoryGuard::Watch() {
  auto next_give_back = std::chrono::steady_clock::now() + kGiveBackPeriod;
  std::unique_lock lock(mutex_);
  for (milliseconds pause(0); !changed_.wait_for(lock, pause, [this] { return stopping_; });) {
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
