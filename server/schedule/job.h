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
#include "server/schedule/listening.h"
#include "server/schedule/sequences.h"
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
  bool more = false;        // It is a part, and not the last.
  // With `more`: call it once, to have the next part made. The thread may compute for a while. To
  // drop it instead is to end the call.
  std::function<void()> resume = nullptr;
};

struct Job {
  // CANCELLED or DEADLINE_EXCEEDED, once nobody wants the reply.
  absl::Status CheckWanted(Clock::time_point now) const {
    if (now >= deadline)
      return absl::DeadlineExceededError("the call expired before it was computed");
    if (cancelled != nullptr && *cancelled) return absl::CancelledError("the call was cancelled");
    return absl::OkStatus();
  }

  // Someone is listening to what it has already made, and its next pass is a short one.
  bool plays() const { return call.parts ? passes > 0 : turn != nullptr && rows > 0; }
  // It goes on with what was let in earlier, and a refusal would leave a gap in its audio.
  bool continues() const { return call.parts ? passes > 0 : turn != nullptr && !turn->starts(); }
  int64_t passes_left() const { return std::max<int64_t>(timings->passes() - passes, 1); }

  std::shared_ptr<const Model> model;
  Call call;  // What it borrows, and `cancelled`, last as long as `done`.
  // Called once, or once for each part, on any thread, perhaps within Submit. It must not block.
  std::function<void(absl::StatusOr<Reply>)> done;
  Clock::time_point deadline = Clock::time_point::max();
  const std::atomic<bool>* cancelled = nullptr;
  // What its connection holds of the memory for calls. It also tells connections apart.
  std::shared_ptr<Share> connection = nullptr;
  std::unique_ptr<Sequences::Turn> turn = nullptr;  // For a chunk of a sequence.

  // The scheduler fills in the rest.
  Clock::time_point arrived = {};
  // When its next pass is wanted. That is at once, unless its listener has audio in hand.
  Clock::time_point due = {};
  Listening listening = {};  // For a call in parts.
  int64_t work = 0;
  int64_t rows = 0;                   // That it adds to a batch. 0 if it runs alone.
  Timings* timings = nullptr;         // Its model's. The scheduler's lock guards them.
  Clock::duration expected = {};      // For all its passes, by itself.
  Clock::duration longest_pass = {};  // That its next one may well take.
  bool on_trial = false;              // It runs although it is not expected to meet its deadline.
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
