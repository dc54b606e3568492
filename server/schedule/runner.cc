#include "server/schedule/runner.h"

#include <chrono>

#include "kernels/base/status_macros.h"

namespace lanewise {

absl::StatusOr<Reply> Runner::Run(const Call& call) {
  using Clock = std::chrono::steady_clock;
  LANEWISE_ASSIGN_OR_RETURN(const auto model, catalog_.Find(call.model));
  LANEWISE_RETURN_IF_ERROR(model->description().CheckNames(call));

  const Clock::time_point arrived = Clock::now();
  const Turns::Turn turn(turns_);
  const Clock::time_point started = Clock::now();
  Reply reply;
  LANEWISE_ASSIGN_OR_RETURN(reply.outputs, model->Run(call, engine_));
  reply.compute_us = std::chrono::ceil<std::chrono::microseconds>(Clock::now() - started).count();
  reply.queue_us = std::chrono::floor<std::chrono::microseconds>(started - arrived).count();
  return reply;
}

}  // namespace lanewise
