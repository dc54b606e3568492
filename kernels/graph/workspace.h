// A workspace allocates the memory of one call of a graph, and counts its work. A graph's sizes
// depend on its data, so both are checked against the limits as they grow rather than in advance.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "kernels/base/limits.h"
#include "kernels/isa/isa.h"
#include "kernels/runtime/scratch.h"
#include "kernels/runtime/thread_pool.h"

namespace lanewise::graph {

// Not thread-safe. It is the Supervisor of the ops that the graph runs, and reports to the host's
// own, which so sees the whole graph as one call.
class Workspace final : public Supervisor {
 public:
  // Memory that returns to its workspace when this is destroyed.
  class Buffer {
   public:
    Buffer() = default;
    Buffer(Buffer&& other) noexcept { *this = std::move(other); }
    Buffer& operator=(Buffer&& other) noexcept;
    ~Buffer();

    char* data() const { return data_; }
    float* floats() const { return reinterpret_cast<float*>(data_); }
    int64_t size() const { return size_; }

   private:
    friend class Workspace;

    Workspace* owner_ = nullptr;
    char* data_ = nullptr;
    int64_t size_ = 0;
    int64_t slab_ = 0;
  };

  // `expected_work` is the estimate by which the host scheduled the call, or 0 if the host knew the
  // real work.
  Workspace(Isa isa, ThreadPool& pool, const Limits& limits, int64_t expected_work = 0);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  // Allocates memory that is aligned to a cache line, with arbitrary contents. Freed memory is
  // reused at once, lowest address first, so that a call keeps to a few pages that are in the
  // cache.
  absl::StatusOr<Buffer> Take(int64_t bytes);

  // Counts memory that the call allocates elsewhere against the limit on scratch. A negative size
  // gives it back.
  absl::Status Hold(int64_t bytes);
  // Frees what it can, when the workspace will do no more work. Returns the bytes that it still
  // holds.
  int64_t Retire();

  // Raises the limits on scratch memory and work, for a call that cannot take its signals a block
  // at a time and so holds several of them whole. The host's supervisor still admits each size.
  void AllowWholeSignals() { allowance_ = kWholeSignalsAllowance; }
  static constexpr int64_t kWholeSignalsAllowance = 8;

  // Adds the outputs and the work of something that is about to run to the call's totals, and
  // checks them against the limits. Scratch is not added up: only the largest counts.
  absl::Status Plan(const Cost& more);
  // Call this before each piece of work. After every few milliseconds of work, it lets the host's
  // supervisor cancel the call or run others.
  absl::Status Spend(int64_t multiply_adds);

  int64_t spent() const { return spent_; }
  Isa isa() const { return isa_; }
  ThreadPool& pool() const { return pool_; }
  // The limits to pass to the ops that the call runs. Their supervisor is this workspace.
  const Limits& limits() const { return inner_; }

  absl::Status Admit(const Cost& cost) override;
  absl::Status BetweenSlices(int64_t multiply_adds) override;

 private:
  struct Slab {
    std::optional<Scratch> memory;  // Empty once the slab has been given back.
    int64_t size;
    int64_t touched = 0;  // How much of it has ever been used. Only that counts against the limit.
  };
  struct Hole {
    int64_t slab;
    int64_t offset;
    int64_t size;
  };

  void GiveBackEmptySlabs();
  absl::Status Check(int64_t more_bytes) const;
  void Free(const Buffer& buffer);

  const Isa isa_;
  ThreadPool& pool_;
  const Limits& host_;
  Limits inner_;
  const int64_t expected_work_;
  Cost planned_;
  int64_t allowance_ = 1;
  int64_t touched_ = 0;
  int64_t spent_ = 0;
  int64_t unsupervised_ = 0;
  std::vector<Slab> slabs_;
  absl::InlinedVector<Hole, 32> holes_;  // In order of slab and offset.
};

}  // namespace lanewise::graph
