// A first-come, first-served semaphore.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>

namespace lanewise {

// Thread-safe.
class Turns {
 public:
  // Waits for a place, and holds it while it lives.
  class Turn {
   public:
    explicit Turn(Turns& turns);
    ~Turn();
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;

   private:
    Turns& turns_;
    bool granted_ = false;
    std::condition_variable wake_;
  };

  explicit Turns(int places) : free_(places) {}

 private:
  std::mutex mutex_;
  int free_;
  std::deque<Turn*> waiting_;
};

inline Turns::Turn::Turn(Turns& turns) : turns_(turns) {
  std::unique_lock lock(turns_.mutex_);
  if (turns_.free_ > 0) {
    --turns_.free_;
    return;
  }
  turns_.waiting_.push_back(this);
  wake_.wait(lock, [this] { return granted_; });
}

// The place passes straight to the next in line, so that a newcomer cannot take it.
inline Turns::Turn::~Turn() {
  const std::lock_guard lock(turns_.mutex_);
  if (turns_.waiting_.empty()) {
    ++turns_.free_;
    return;
  }
  turns_.waiting_.front()->granted_ = true;
  turns_.waiting_.front()->wake_.notify_one();
  turns_.waiting_.pop_front();
}

}  // namespace lanewise
