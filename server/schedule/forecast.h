// When a call that arrives now would be answered, from the measured cost of what runs and waits.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "server/schedule/job.h"
#include "server/schedule/queues.h"

namespace lanewise {

// RESOURCE_EXHAUSTED if `job`, which is not queued yet, cannot be expected to meet its deadline.
// `places` is how many batches can run at once. It may put the job on trial instead.
absl::Status CheckInTime(Job& job, const Queues& queues, int places);

}  // namespace lanewise
