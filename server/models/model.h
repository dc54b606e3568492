// A model: one op and its packed weights, behind the interface that every protocol uses.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/base/limits.h"
#include "kernels/base/tensor.h"
#include "kernels/isa/isa.h"
#include "kernels/ops/heads/stats.h"
#include "kernels/runtime/thread_pool.h"
#include "server/models/backends.h"
#include "server/models/budget.h"
#include "server/models/call.h"

namespace lanewise {

// What models load and run on.
struct Engine {
  Isa isa;
  ThreadPool& pool;
  Limits limits = {};
  Device* device = nullptr;  // For models that name no back end. Null means the CPU.
  // For those that name OpenCL. Without it they load on the CPU, which is enough to check them.
  DeviceSource* device_source = nullptr;
};

// A tensor's plainest form; -1 stands for any length. The op decides what else it accepts.
struct TensorSpec {
  std::string name;
  DType dtype;
  Shape shape;
  bool optional = false;
  bool per_row = false;                      // An input whose leading axes are those of x.
  std::vector<std::string> axis_names = {};  // None, or for each axis its name in a graph, if any.
};

// "x, heads, banned"
std::string NamesOf(const std::vector<TensorSpec>& specs);

struct ModelDescription {
  std::string op;
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  std::vector<std::string> parameters;
  int64_t weight_bytes = 0;
  std::map<std::string, std::string> properties;
  std::string backend = BackendName(false);

  // Refuses a call for another op, and one with an unknown, repeated or missing name.
  absl::Status CheckNames(const Call& call) const;
};

// A call begins, and is then advanced pass by pass until it has its outputs. Several calls may
// share a pass over the weights, and others may join them between any two passes.
//
// Immutable once it is shared, so thread-safe. In its methods, a call has passed CheckNames.
class Model {
 public:
  // A call that has begun. It borrows the call, and what that does.
  struct Task {
    virtual ~Task() = default;

    // After its last pass, in the order of the description.
    std::optional<std::vector<NamedTensor>> outputs;
    std::optional<int64_t> seed;  // That decided them, if the reply is to carry it.
    // For a call in parts: the outputs are only the next piece of the first, so more passes follow.
    bool more = false;
    int64_t held_bytes = 0;  // Until then.
  };

  virtual ~Model() = default;

  const ModelDescription& description() const { return description_; }
  const std::string& fingerprint() const { return fingerprint_; }
  void set_fingerprint(std::string fingerprint) { fingerprint_ = std::move(fingerprint); }
  // What its calls hold of the memory for calls.
  const std::shared_ptr<Share>& call_memory() const { return call_memory_; }

  // For a model that has the parameter "sequence_id": the state before a sequence's first chunk,
  // which is `call`. Its cost is checked.
  virtual absl::StatusOr<std::unique_ptr<SequenceState>> StartSequence(
      const Call& /*call*/, const Engine& /*engine*/) const {
    return absl::UnimplementedError("sequence_id: this model takes no sequences");
  }
  // Checks the call, and the cost of whatever it holds until its last pass has ended.
  virtual absl::StatusOr<std::unique_ptr<Task>> Begin(const Call& call,
                                                      const Engine& engine) const = 0;
  // Takes each of its own unfinished tasks one pass on or, if it fails, none.
  virtual absl::Status Advance(absl::Span<Task* const> tasks, const Engine& engine) const = 0;

  // Roughly how many multiply-adds the call is worth. It may be malformed.
  virtual int64_t Work(const Call& call) const = 0;
  // The part of that which a batch pays once.
  virtual int64_t SharedWork() const { return 0; }

  // How many rows the call adds to a pass, if it gains from sharing one. It may be malformed.
  virtual std::optional<int64_t> Rows(const Call& /*call*/) const { return std::nullopt; }
  // Whether two calls that have rows may share a pass.
  virtual bool CanShare(const Call& /*a*/, const Call& /*b*/) const { return true; }

  // Totals since the load, for a model that screens.
  virtual std::optional<HeadStats> screening() const { return std::nullopt; }

 protected:
  explicit Model(ModelDescription description) : description_(std::move(description)) {}

 private:
  ModelDescription description_;
  std::string fingerprint_;
  std::shared_ptr<Share> call_memory_ = std::make_shared<Share>(0);
};

// Takes one call through all its passes.
absl::StatusOr<std::vector<NamedTensor>> RunAlone(const Model& model, const Call& call,
                                                  const Engine& engine);

}  // namespace lanewise
