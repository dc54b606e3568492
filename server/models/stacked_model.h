// A model that answers a call in one pass. Calls that differ only in their rows are stacked into
// one.
//
// No row's result depends on its neighbours, so each call gets the bits that it would get alone.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "kernels/base/status_macros.h"
#include "server/models/call.h"
#include "server/models/model.h"

namespace lanewise {

class StackedModel : public Model {
 public:
  absl::StatusOr<std::unique_ptr<Task>> Begin(const Call& call, const Engine& engine) const final;
  absl::Status Advance(absl::Span<Task* const> tasks, const Engine& engine) const final;
  std::optional<int64_t> Rows(const Call& call) const final;
  bool CanShare(const Call& a, const Call& b) const final;

 protected:
  using Model::Model;

  // The outputs are in the order of the description.
  virtual absl::StatusOr<std::vector<NamedTensor>> Compute(const Call& call,
                                                           const Engine& engine) const = 0;

  // Returns how many leading axes of x count its rows, or nothing if the call should run alone.
  // Each output must have the same leading axes.
  virtual std::optional<int> RowAxes(const Call& /*call*/) const { return std::nullopt; }

 private:
  bool HasRows(absl::string_view input) const;
  absl::Status AdvanceTogether(absl::Span<Task* const> tasks, const Engine& engine) const;
};

// A RowAxes for ops whose rows are every axis of x but the last.
std::optional<int> AllButLastAxis(const Call& call);

// Reads the arguments that every op which can be fed in chunks has: `state`, `stream`, `final` and
// `output_dtype`.
template <typename Input>
absl::Status ReadChunk(const Call& call, Input& input) {
  if (const auto state = call.Input("state")) {
    if (state->dtype != DType::kU8)
      return Invalid("state: got ", DTypeName(state->dtype), ", expected uint8");
    input.state = state->bytes;
  }
  LANEWISE_ASSIGN_OR_RETURN(input.stream, call.Flag("stream"));
  LANEWISE_ASSIGN_OR_RETURN(input.final, call.Flag("final"));
  LANEWISE_ASSIGN_OR_RETURN(input.output_dtype, call.DTypeParameter("output_dtype"));
  return absl::OkStatus();
}

}  // namespace lanewise
