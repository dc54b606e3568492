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
#include "server/memory/budget.h"
#include "server/models/call.h"
#include "server/models/model.h"
#include "server/schedule/listening.h"
#include "server/schedule/sequences.h"
#include "server/schedule/timings.h"

namespace lanewise {

// A call's outputs, or one part of them.
struct Reply {
  std::vector<NamedTensor> outputs;
  std::string fingerprint;
  std::optional<int64_t> seed = std::nullopt;
  int64_t queue_us = 0;
  // The whole batch's time, without other calls that ran between its slices and passes.
  int64_t compute_us = 0;
  int64_t batch_calls = 1;  // The size of the largest batch that the call ran in.
  Lease memory = {};        // Counts the outputs against the budget.
  bool more = false;        // Whether this is a part, and not the last.
  // Set if `more` is. Call it once to have the next part made, which may keep the thread busy for a
  // while. Destroying it instead ends the call.
  std::function<void()> resume = nullptr;
};

// A call as it is submitted to the scheduler, and the scheduler's record of its progress.
struct Submission {
  // CANCELLED or DEADLINE_EXCEEDED, once nobody wants the reply.
  absl::Status CheckWanted(Clock::time_point now) const {
    if (now >= deadline)
      return absl::DeadlineExceededError("the call expired before it was computed");
    if (cancelled != nullptr && *cancelled) return absl::CancelledError("the call was cancelled");
    return absl::OkStatus();
  }

  // Sends the last reply. Its caller may then count on the call's memory, its model and its
  // sequence being free, so they are given up first.
  void End(absl::StatusOr<Reply> reply) {
    task = nullptr;
    task_memory.Set(0);
    if (turn != nullptr) turn->Settle();
    model = nullptr;
    done(std::move(reply));
  }

  // Whether this is audio that someone is listening to, and whose next pass is short: a call in
  // parts after its first part, or a small chunk of a sequence.
  bool plays() const { return call.parts ? passes > 0 : turn != nullptr && rows > 0; }
  // Whether this continues a call or a sequence that was admitted earlier. Refusing it would leave
  // a gap in the audio.
  bool continues() const { return call.parts ? passes > 0 : turn != nullptr && !turn->starts(); }
  int64_t passes_left() const { return std::max<int64_t>(timings->passes() - passes, 1); }

  std::shared_ptr<const Model> model;
  Call call;  // What the call borrows, and `cancelled`, must live as long as `done`.
  // Called once, or once for each part, on any thread, perhaps within Submit. It must not block.
  std::function<void(absl::StatusOr<Reply>)> done;
  Clock::time_point deadline = Clock::time_point::max();
  const std::atomic<bool>* cancelled = nullptr;
  // The connection's share of the memory for calls. The pointer also tells connections apart.
  std::shared_ptr<Share> connection = nullptr;
  std::unique_ptr<Sequences::Turn> turn = nullptr;  // For a chunk of a sequence.

  // The scheduler fills in the rest.
  Clock::time_point arrived = {};
  // When the next pass is wanted. That is at once, unless the listener still has audio to play.
  Clock::time_point due = {};
  Listening listening = {};  // For a call in parts.
  int64_t work = 0;
  int64_t rows = 0;                   // The rows that it adds to a batch, or 0 if it runs alone.
  Timings* timings = nullptr;         // The model's timings, which the scheduler's lock guards.
  Clock::duration expected = {};      // The expected time of all its passes, if it runs alone.
  Clock::duration longest_pass = {};  // A high estimate of the time of its next pass.
  // Whether it runs although it is expected to be late, so that its cost is measured again.
  bool on_trial = false;
  int64_t passes = 0;
  // The time of the latest pass, until that has been added to the timings.
  Clock::duration last_pass = {};
  std::unique_ptr<Model::Task> task = nullptr;
  Lease task_memory = {};
  Clock::duration computed = {};
  int64_t batch_calls = 1;
  std::optional<absl::StatusOr<Reply>> result = std::nullopt;  // Nothing while passes remain.
};

using Submissions = std::vector<std::unique_ptr<Submission>>;
using SubmissionSpan = absl::Span<const std::unique_ptr<Submission>>;

}  // namespace lanewise
