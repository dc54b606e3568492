// Lets a watchdog cancel a blocking read or write, which gRPC gives no time limit.
#pragma once

#include <list>
#include <mutex>

#include "absl/cleanup/cleanup.h"
#include "grpcpp/server_context.h"
#include "server/schedule/job.h"

namespace lanewise {

// Thread-safe.
class Stalls {
 public:
  // Calls `transfer`, which reads or writes on that RPC and says whether it could.
  template <typename Transfer>
  bool Watch(const grpc::ServerContext& context, const Transfer& transfer) {
    std::unique_lock lock(mutex_);
    const auto entry = transfers_.insert(transfers_.end(), {&context, Clock::now()});
    lock.unlock();
    const absl::Cleanup forget = [&] {
      lock.lock();
      transfers_.erase(entry);
    };
    return transfer();
  }

  void CancelIfStalledSince(Clock::time_point time) {
    const std::lock_guard lock(mutex_);
    for (const auto& [context, since] : transfers_) {
      if (since < time) context->TryCancel();
    }
  }

 private:
  std::mutex mutex_;
  std::list<std::pair<const grpc::ServerContext*, Clock::time_point>> transfers_;
};

}  // namespace lanewise
