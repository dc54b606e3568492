// A model: one op and its packed weights, behind the interface that every protocol uses.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/base/limits.h"
#include "kernels/base/tensor.h"
#include "kernels/isa/isa.h"
#include "kernels/runtime/thread_pool.h"
#include "server/models/call.h"

namespace lanewise {

// What models load and run on.
struct Engine {
  Isa isa;
  ThreadPool& pool;
  Limits limits = {};
};

// A tensor's plainest form; -1 stands for any length. The op decides what else it accepts.
struct TensorSpec {
  std::string name;
  DType dtype;
  Shape shape;
  bool optional = false;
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

  // Refuses a call for another op, and one with an unknown, repeated or missing name.
  absl::Status CheckNames(const Call& call) const;
};

// Immutable, so thread-safe.
class Model {
 public:
  virtual ~Model() = default;

  const ModelDescription& description() const { return description_; }

  // `call` has passed CheckNames. The outputs are in the order of the description.
  virtual absl::StatusOr<std::vector<NamedTensor>> Run(const Call& call,
                                                       const Engine& engine) const = 0;

 protected:
  explicit Model(ModelDescription description) : description_(std::move(description)) {}

 private:
  ModelDescription description_;
};

}  // namespace lanewise
