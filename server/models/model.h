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
#include "server/memory/budget.h"
#include "server/models/backends.h"
#include "server/models/call.h"

namespace lanewise {

// What models load and run on.
struct Engine {
  Isa isa;
  ThreadPool& pool;
  Limits limits = {};
  Device* device = nullptr;  // For models that name no back end. Null means the CPU.
  // Opens the device for models that name OpenCL. If it is null they load on the CPU, which is
  // enough for `lanewise check`.
  DeviceSource* device_source = nullptr;
};

// An input or output as listings show it, with -1 for an axis of any length. The op may accept
// other types and ranks too.
struct TensorSpec {
  std::string name;
  DType dtype;
  Shape shape;
  bool optional = false;
  bool per_row = false;  // An input whose leading axes are those of x.
  // Empty, or the name that an ONNX file gives each axis.
  std::vector<std::string> axis_names = {};
};

// Joins the names for a message, such as "x, heads, banned".
std::string NamesOf(const std::vector<TensorSpec>& specs);

// Whether a property may be too long for one line: a voice's phoneme map, or an ONNX file's notes.
inline bool IsLongProperty(const std::string& key) {
  return key == "phoneme_id_map" || key.starts_with("metadata.");
}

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
// A model is immutable once it is shared, and so thread-safe. Its methods may assume that a call
// has passed CheckNames.
class Model {
 public:
  // The progress of a call that has begun. It borrows the Call, and the request that the Call
  // points into.
  struct Task {
    virtual ~Task() = default;

    // Set by the last pass, or by each pass of a call in parts. They are in the order of the
    // description.
    std::optional<std::vector<NamedTensor>> outputs;
    std::optional<int64_t> seed;  // The seed that decided the outputs, if the reply is to carry it.
    // For a call in parts: `outputs` holds only the next piece of the first output, and more passes
    // follow.
    bool more = false;
    int64_t held_bytes = 0;  // The memory that the task keeps between two parts.
  };

  virtual ~Model() = default;

  const ModelDescription& description() const { return description_; }
  const std::string& fingerprint() const { return fingerprint_; }
  void set_fingerprint(std::string fingerprint) { fingerprint_ = std::move(fingerprint); }
  // How much of the budget for calls this model's calls hold.
  const std::shared_ptr<Share>& call_memory() const { return call_memory_; }

  // Makes the state of a new sequence, whose first chunk is `call`, and checks its cost against the
  // limits. Only a model that has the parameter "sequence_id" overrides this.
  virtual absl::StatusOr<std::unique_ptr<SequenceState>> StartSequence(
      const Call& /*call*/, const Engine& /*engine*/) const {
    return absl::UnimplementedError("sequence_id: this model takes no sequences");
  }
  // Checks the call and makes its task. The memory that the task holds until its last pass is
  // checked against the limits too.
  virtual absl::StatusOr<std::unique_ptr<Task>> Begin(const Call& call,
                                                      const Engine& engine) const = 0;
  // Runs one pass for a batch of this model's unfinished tasks. If it fails, no task has moved on.
  virtual absl::Status Advance(absl::Span<Task* const> tasks, const Engine& engine) const = 0;

  // Estimates the multiply-adds of the call, or of one pass if it takes several. This runs before
  // Begin, so the call may be malformed.
  virtual int64_t Work(const Call& call) const = 0;
  // The part of Work that a batch pays only once, such as reading the weights.
  virtual int64_t SharedWork() const { return 0; }

  // How many rows the call adds to a batch, or nothing if it should run alone. The call may be
  // malformed.
  virtual std::optional<int64_t> Rows(const Call& /*call*/) const { return std::nullopt; }
  // Whether two calls that have rows may share a pass.
  virtual bool CanShare(const Call& /*a*/, const Call& /*b*/) const { return true; }

  // For a model with heads: what their screen has done since the model was loaded.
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
