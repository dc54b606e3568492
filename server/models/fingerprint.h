// Names a model's weights and options in 16 hex digits. It is the same on every machine, and does
// not depend on the model's name, its tensors' names or its file's format. It guards against
// mistakes, not against an adversary.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lanewise/v1/manifest.pb.h"
#include "server/models/tensor_finder.h"

namespace lanewise {

// Of a list of parts, in which it matters where each one ends.
class Hash {
 public:
  void Add(absl::string_view part);
  std::string Hex() const;

 private:
  uint64_t value_ = 0;
};

// `found` are the tensors that loading `config` looked up. They are read again.
absl::StatusOr<std::string> FingerprintOf(const v1::ModelConfig& config,
                                          const TensorFinder::Found& found);

}  // namespace lanewise
