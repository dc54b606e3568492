// What PyTorch does to the names of a model's tensors. Wrappers such as torch.compile add parts to
// them, and a reparametrisation such as weight norm stores one weight as several tensors. The
// Python package has the same rules in _state_dict.py, and also computes such weights.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "server/weights/stored_tensor.h"

namespace lanewise {

// "model._orig_mod.fc.weight" gives "model.fc.weight".
std::string WithoutWrappers(absl::string_view name);

struct Reparametrised {
  std::string weight;   // The name that the whole weight would have.
  std::string problem;  // For a message: how it is stored, and how to fold it.
};

// If the tensor called `name` is only one part of a reparametrised weight, this describes that
// weight.
std::optional<Reparametrised> WeightWithPart(const std::map<std::string, StoredTensor>& tensors,
                                             const std::string& name);

}  // namespace lanewise
