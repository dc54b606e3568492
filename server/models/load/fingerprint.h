// A fingerprint names a model's weights and options in 16 hex digits. It is the same on every
// machine, and does not depend on the model's name, its tensors' names or its file's format. It
// guards against mistakes, not against an adversary.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lanewise/v1/manifest.pb.h"
#include "server/models/load/tensor_finder.h"

namespace lanewise {

// A hash of a list of byte strings. Cutting the same bytes in other places gives another hash.
class Hash {
 public:
  void Add(absl::string_view part);
  std::string Hex() const;

 private:
  uint64_t value_ = 0;
};

// `found` holds the tensors that loading `config` looked up. They are read again here, 256 KiB at a
// time. Each piece's hash is the seed of the next, in the order of the keys, so hashing during the
// load would mean holding every stored tensor until the load has ended.
absl::StatusOr<std::string> FingerprintOf(const v1::ModelConfig& config,
                                          const TensorFinder::Found& found);

}  // namespace lanewise
