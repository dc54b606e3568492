// Busy-waiting, for waits that are too short to sleep through. Sleeping on a mutex costs several
// microseconds, which is more than a small kernel gains from a second thread.
#pragma once

#include <mutex>

namespace lanewise {

inline void Pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  asm volatile("isb");  // `yield` does nothing on cores without SMT.
#endif
}

// Takes a lock that others hold only for moments: it spins for a while before it sleeps.
inline void LockSoon(std::unique_lock<std::mutex>& lock) {
  for (int attempt = 0; attempt < 64; ++attempt) {
    if (lock.try_lock()) return;
    Pause();
  }
  lock.lock();
}

inline std::unique_lock<std::mutex> LockSoon(std::mutex& mutex) {
  std::unique_lock lock(mutex, std::defer_lock);
  LockSoon(lock);
  return lock;
}

}  // namespace lanewise
