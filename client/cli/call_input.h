// A call's tensors and parameters, as the command line gives them.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/calls.h"
#include "lanewise/v1/service.pb.h"

namespace lanewise {

struct InputFlags {
  std::string model;
  std::vector<std::string> inputs;      // NAME=FILE, or FILE: for x, or a built-in's a and b.
  std::vector<std::string> parameters;  // NAME=VALUE.
  std::string fingerprint;
};

struct Assignment {
  std::string name;
  std::string value;
};

// Splits NAME=VALUE, or gives the whole argument `default_name`. Only a plain name counts before
// the "=", so that ./a=b.npy is a file.
Assignment SplitAssignment(const std::string& argument, const std::string& default_name);

// A RunCall that owns its tensors.
struct CallInput {
  static absl::StatusOr<CallInput> Read(const InputFlags& flags);

  // Gives a file that came with no name to the model's first input, if the model has no x.
  absl::Status NameFor(const v1::ModelInfo& model);

  RunCall view() const;

  std::map<std::string, Tensor> tensors;
  std::map<std::string, std::string> files;  // Where each tensor came from.
  std::map<std::string, Parameter> parameters;
  std::string fingerprint;
  bool x_is_unnamed = false;
};

// The position of an output, or an error that lists them. An empty name means the first.
absl::StatusOr<size_t> FindOutput(const std::vector<NamedTensor>& outputs, const std::string& name);

// f64 is NumPy's default, but most ops take none, so this reads it as f32.
absl::StatusOr<Tensor> ReadNpyNarrowed(const std::string& path);

}  // namespace lanewise
