// What heads and predictors, the two ops that pick codes, have in common.
#pragma once

#include <mutex>

#include "absl/status/status.h"
#include "kernels/base/status_macros.h"
#include "kernels/ops/heads/stats.h"
#include "server/models/call.h"

namespace lanewise {

// Reads the arguments that the two share. `input` is a HeadsInput or a FrameInput.
template <typename Input>
absl::Status ReadPicking(const Call& call, Input& input) {
  input.x = call.Input("x").value();
  input.banned = call.Input("banned");
  input.forced = call.Input("forced");
  input.sampling.counter = call.Input("counter");
  LANEWISE_ASSIGN_OR_RETURN(input.top_k, call.IntParameter("top_k"));
  LANEWISE_ASSIGN_OR_RETURN(input.sampling.temperature, call.NumberParameter("temperature"));
  LANEWISE_ASSIGN_OR_RETURN(input.sampling.top_p, call.NumberParameter("top_p"));
  LANEWISE_ASSIGN_OR_RETURN(input.sampling.seed, call.IntParameter("seed"));
  LANEWISE_ASSIGN_OR_RETURN(input.logits, call.Flag("logits"));
  return absl::OkStatus();
}

// Adds up what a model's screen has done, for the metrics. Thread-safe.
class ScreeningTotals {
 public:
  void Add(const HeadStats& stats) {
    const std::lock_guard lock(mutex_);
    totals_ += stats;
  }
  HeadStats Get() const {
    const std::lock_guard lock(mutex_);
    return totals_;
  }

 private:
  mutable std::mutex mutex_;
  HeadStats totals_;
};

// The batch size B of an input x of [B, ...].
inline std::optional<int64_t> RowsOfX(const Call& call) {
  const Shape x = call.Input("x").value().shape;
  return x.size() >= 2 ? std::optional(x[0]) : std::nullopt;
}

}  // namespace lanewise
