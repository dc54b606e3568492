// A call on its way through the scheduler.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "server/models/budget.h"
#include "server/models/call.h"
#include "server/models/model.h"
#include "server/schedule/timings.h"

namespace lanewise {

struct Reply {
  std::vector<NamedTensor> outputs;
  std::string fingerprint;
  std::optional<int64_t> seed = std::nullopt;
  int64_t queue_us = 0;
  int64_t compute_us = 0;   // Of the whole batch, without what ran between its slices and passes.
  int64_t batch_calls = 1;  // The most that it ran with, itself included.
  Lease memory = {};        // For the outputs.
};

struct Job {
  // CANCELLED or DEADLINE_EXCEEDED, once nobody wants the reply.
  absl::Status CheckWanted(Clock::time_point now) const {
    if (now >= deadline)
      return absl::DeadlineExceededError("the call expired before it was computed");
    if (cancelled != nullptr && *cancelled) return absl::CancelledError("the call was cancelled");
    return absl::OkStatus();
  }

  int64_t passes_left() const { return std::max<int64_t>(timings->passes() - passes, 1); }

  std::shared_ptr<const Model> model;
  Call call;  // What it borrows, and `cancelled`, last until `done`.
  // Called once, on any thread, perhaps within Submit. It must not block.
  std::function<void(absl::StatusOr<Reply>)> done;
  Clock::time_point deadline = Clock::time_point::max();
  const std::atomic<bool>* cancelled = nullptr;
  // What its connection holds of the memory for calls. It also tells connections apart.
  std::shared_ptr<Share> connection = nullptr;

  // The scheduler fills in the rest.
  Clock::time_point arrived = {};
  int64_t work = 0;
  int64_t rows = 0;               // That it adds to a batch. 0 if it runs alone.
  Timings* timings = nullptr;     // Its model's. The scheduler's lock guards them.
  Clock::duration expected = {};  // For all its passes, by itself.
  bool on_trial = false;          // It runs although it is not expected to meet its deadline.
  int64_t passes = 0;
  Clock::duration last_pass = {};  // How long it took, until that is added to the timings.
  std::unique_ptr<Model::Task> task = nullptr;
  Lease task_memory = {};
  Clock::duration computed = {};
  int64_t batch_calls = 1;
  std::optional<absl::StatusOr<Reply>> result = std::nullopt;  // Nothing while passes remain.
};

using Jobs = std::vector<std::unique_ptr<Job>>;
using JobSpan = absl::Span<const std::unique_ptr<Job>>;

}  // namespace lanewise
