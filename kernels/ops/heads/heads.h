// Head argmax: for each query and each head, the rows with the highest score w.x + bias, or a draw
// from them.
//
// The answer always equals that of the full f32 scan (kernel_table.h), index and score, bit for
// bit, on every instruction set and for every batch and thread count.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/base/limits.h"
#include "kernels/device/device.h"
#include "kernels/isa/isa.h"
#include "kernels/ops/heads/embeddings.h"
#include "kernels/ops/heads/head_weights.h"
#include "kernels/ops/heads/input.h"
#include "kernels/ops/heads/request.h"
#include "kernels/ops/heads/screen.h"
#include "kernels/runtime/thread_pool.h"

namespace lanewise {

struct HeadsOptions {
  Isa isa = BestIsa();
  // Without the screen every call is a full scan: the same answers, slower, in less memory.
  bool screen = true;
  Device* device = nullptr;  // If given, it holds a copy of the weights, and scans every row.
};

// All of a request's rows, for one of its heads.
struct HeadSlot {
  HeadsRequest* request;
  int64_t slot;
};

// Immutable, so thread-safe.
class Heads {
 public:
  // `tables` is an embedding table for each head, with at least as many rows as the head.
  static absl::StatusOr<Heads> Pack(HeadWeights weights, ThreadPool& pool,
                                    const HeadsOptions& options = {},
                                    std::optional<Embeddings> tables = std::nullopt);

  // INVALID_ARGUMENT names the input at fault; RESOURCE_EXHAUSTED names the limit.
  absl::StatusOr<HeadsOutput> Argmax(const HeadsInput& input, ThreadPool& pool,
                                     const Limits& limits = {}) const;

  // These do the same work in stages, so that several calls, whatever their settings, can share one
  // reading of a head. Check and Allocate a request, Search each of its slots, and Finish it.
  absl::StatusOr<HeadsRequest> Check(const HeadsInput& input) const;
  Cost CostOf(const HeadsRequest& request) const;
  void Allocate(HeadsRequest& request) const;
  // After a failure, any of the slots may be searched again.
  absl::StatusOr<HeadStats> Search(std::vector<HeadSlot> slots, ThreadPool& pool,
                                   Supervisor* supervisor) const;
  HeadsOutput Finish(HeadsRequest& request) const;

  const HeadShape& shape() const { return weights_.shape(); }
  DType dtype() const { return weights_.dtype(); }
  const Embeddings* tables() const { return tables_ ? &*tables_ : nullptr; }
  bool screened() const { return screen_.has_value(); }
  bool on_device() const { return !kept_.empty(); }
  int64_t bytes() const;

 private:
  Heads(Isa isa, HeadWeights weights, std::optional<Screen> screen)
      : isa_(isa), weights_(std::move(weights)), screen_(std::move(screen)) {}

  Isa isa_;
  HeadWeights weights_;
  std::optional<Screen> screen_;
  std::optional<Embeddings> tables_;
  std::vector<DeviceWeights> kept_;  // By head.
};

// Appends every slot of `request` to `slots`.
void AddSlots(HeadsRequest& request, std::vector<HeadSlot>& slots);

}  // namespace lanewise
