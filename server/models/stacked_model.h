// A model that answers a call in one pass. Calls that differ only in their rows are stacked into
// one.
//
// No row's result depends on its neighbours, so each call gets the bits that it would get alone.
#pragma once

#include <memory>
#include <optional>
#include <vector>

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

  // If calls gain from running together: how many leading axes of x count its rows. Each output
  // must have the same leading axes.
  virtual std::optional<int> RowAxes(const Call& /*call*/) const { return std::nullopt; }

 private:
  bool HasRows(absl::string_view input) const;
  absl::Status AdvanceTogether(absl::Span<Task* const> tasks, const Engine& engine) const;
};

// Every axis of x but the last, if it has any.
std::optional<int> AllButLastAxis(const Call& call);

}  // namespace lanewise
