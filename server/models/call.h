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

  int64_t bytes = 0;  // The most that it ever holds.
};

// Borrows its names and bytes from the request.
struct Call {
  // Far more than any op takes. Protocols refuse more before they decode them.
  static constexpr int kMaxArguments = 64;

  absl::string_view model;
  absl::string_view op;           // Set by a typed RPC, which suits only models of its own op.
  absl::string_view fingerprint;  // If set, the model must have it.
  absl::InlinedVector<std::pair<absl::string_view, TensorView>, 4> inputs;
  absl::InlinedVector<std::pair<absl::string_view, Parameter>, 2> parameters;
  // The client's choice of a fresh seed, for a call that draws and has no parameter "seed".
  std::optional<int64_t> default_seed;
  bool parts = false;                 // It may be answered a piece at a time.
  SequenceState* sequence = nullptr;  // For a chunk of one, from when the call begins.

  std::optional<TensorView> Input(absl::string_view name) const;

  // Nothing if the parameter is absent; an error if it has another type.
  absl::StatusOr<std::optional<int64_t>> IntParameter(absl::string_view name) const;
  absl::StatusOr<std::optional<double>> NumberParameter(absl::string_view name) const;
  absl::StatusOr<std::optional<std::string>> StringParameter(absl::string_view name) const;
  absl::StatusOr<std::optional<DType>> DTypeParameter(absl::string_view name) const;
  // False if it is absent.
  absl::StatusOr<bool> Flag(absl::string_view name) const;
};

absl::Status CheckArgumentCounts(int64_t inputs, int64_t parameters);

}  // namespace lanewise
