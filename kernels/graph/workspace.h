// The memory and the work of one call of a graph, which are checked against the limits as they
// grow.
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

// For one thread. It stands between the ops and the host, to which the whole graph is one call.
class Workspace final : public Supervisor {
 public:
  // Memory that goes back to its workspace when this dies.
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

  // `expected_work` is what the host took the call to be worth, if it could not know.
  Workspace(Isa isa, ThreadPool& pool, const Limits& limits, int64_t expected_work = 0);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  // Aligned to a cache line, with arbitrary contents. Freed memory is used again at once, lowest
  // address first, so that a call keeps to a few cache-warm pages.
  absl::StatusOr<Buffer> Take(int64_t bytes);

  // Counts memory that the call allocates by itself as scratch. A negative size gives it back.
  absl::Status Hold(int64_t bytes);
  // Frees what it can, for a workspace that will do no more work. Gives the bytes that remain.
  int64_t Retire();

  // For a call that cannot take its signals a block at a time, and so holds several of them whole.
  // It raises the limits on scratch memory and work. The host still admits each size.
  void AllowWholeSignals() { allowance_ = kWholeSignalsAllowance; }
  static constexpr int64_t kWholeSignalsAllowance = 8;

  // Adds outputs and work that are still to come, and the most scratch that any of that work needs.
  absl::Status Plan(const Cost& more);
  // Before each piece of work. After every few milliseconds of them, the host gets its say.
  absl::Status Spend(int64_t multiply_adds);

  int64_t spent() const { return spent_; }
  Isa isa() const { return isa_; }
  ThreadPool& pool() const { return pool_; }
  // For the ops that the call runs.
  const Limits& limits() const { return inner_; }

  absl::Status Admit(const Cost& cost) override;
  absl::Status BetweenSlices(int64_t multiply_adds) override;

 private:
  struct Slab {
    std::optional<Scratch> memory;  // Nothing once it has been given back.
    int64_t size;
    int64_t touched = 0;  // Bytes from its start. Only they count against the limit.
  };
  struct Hole {
    int64_t slab;
    int64_t offset;
    int64_t size;
  };

  void GiveBackEmptySlabs();
  absl::Status Check(int64_t more_bytes) const;
  void Give(const Buffer& buffer);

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
