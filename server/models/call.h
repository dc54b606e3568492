// A call as every protocol hands it over: a model's name, named tensors and scalar parameters.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "kernels/base/parameter.h"
#include "kernels/base/tensor.h"

namespace lanewise {

// What a model carries from one chunk of a sequence to the next.
struct SequenceState {
  virtual ~SequenceState() = default;

  int64_t bytes = 0;  // The most memory that the state ever holds.
};

// A call borrows its names and its tensors' bytes from the request message.
struct Call {
  // Far more than any op takes. Protocols refuse more before they decode them.
  static constexpr int kMaxArguments = 64;

  absl::string_view model;
  absl::string_view op;  // Set by a typed RPC, such as Dense, which only models of that op accept.
  absl::string_view fingerprint;  // If set, the model must have it.
  absl::InlinedVector<std::pair<absl::string_view, TensorView>, 4> inputs;
  absl::InlinedVector<std::pair<absl::string_view, Parameter>, 2> parameters;
  // A fresh seed that the client chose, so that a retry repeats the first attempt. It is used by a
  // call that samples and has no parameter "seed".
  std::optional<int64_t> default_seed;
  bool parts = false;  // Whether the reply may come in several parts.
  // For a chunk of a sequence. The scheduler sets it before Model::Begin.
  SequenceState* sequence = nullptr;
  // If set, the request's string that holds the input "a". Nothing reads it after the op, which may
  // therefore write its output there and move the string into the reply.
  std::string* spare_a = nullptr;

  std::optional<TensorView> Input(absl::string_view name) const;

  // These return nothing if the parameter is absent, and an error if it has another type.
  absl::StatusOr<std::optional<int64_t>> IntParameter(absl::string_view name) const;
  absl::StatusOr<std::optional<double>> NumberParameter(absl::string_view name) const;
  absl::StatusOr<std::optional<std::string>> StringParameter(absl::string_view name) const;
  absl::StatusOr<std::optional<DType>> DTypeParameter(absl::string_view name) const;
  // Reads a bool parameter, which is false if it is absent.
  absl::StatusOr<bool> Flag(absl::string_view name) const;
};

absl::Status CheckArgumentCounts(int64_t inputs, int64_t parameters);

}  // namespace lanewise
