// Models that do what a test tells them to.
#pragma once

#include <functional>
#include <string>

#include "kernels/base/status_macros.h"
#include "kernels/runtime/slices.h"
#include "server/models/stacked_model.h"

namespace lanewise {

// A model whose calls have `slices` slices, each of which calls `body` with its number.
class ScriptedModel : public StackedModel {
 public:
  ScriptedModel(int64_t slices, std::function<void(int64_t)> body)
      : StackedModel(ModelDescription{}), slices_(slices), body_(std::move(body)) {}

  absl::StatusOr<std::vector<NamedTensor>> Compute(const Call& /*call*/,
                                                   const Engine& engine) const override {
    LANEWISE_RETURN_IF_ERROR(RunInSlices({slices_, 1, kSliceMultiplyAdds}, engine.pool,
                                         engine.limits.supervisor,
                                         [&](int64_t begin, int64_t /*end*/) {
                                           body_(begin);
                                           return absl::OkStatus();
                                         }));
    return std::vector<NamedTensor>();
  }
  int64_t Work(const Call& /*call*/) const override { return slices_ * kSliceMultiplyAdds; }

 private:
  int64_t slices_;
  std::function<void(int64_t)> body_;
};

// A model whose calls take three passes. Tests tell its calls apart by the name in their `model`
// field, and `pass` gets the names in each pass. A call named "?" is refused, and one named "!"
// runs out of memory.
class CountingModel : public Model {
 public:
  static constexpr int64_t kBytes = 1000;

  explicit CountingModel(std::function<void(const std::string&)> pass)
      : Model({.inputs = {{"x"}}}), pass_(std::move(pass)) {}

  absl::StatusOr<std::unique_ptr<Task>> Begin(const Call& call,
                                              const Engine& engine) const override {
    LANEWISE_RETURN_IF_ERROR(engine.limits.Check({.scratch_bytes = kBytes}));
    if (call.model == "?") return Invalid("refused");
    if (call.model == "!") throw std::bad_alloc();
    auto task = std::make_unique<Counted>();
    task->name = call.model;
    return task;
  }
  absl::Status Advance(absl::Span<Task* const> tasks, const Engine& /*engine*/) const override {
    std::string names;
    for (Task* task : tasks) {
      auto& counted = static_cast<Counted&>(*task);
      absl::StrAppend(&names, counted.name);
      if (++counted.passes == 3) counted.outputs.emplace();
    }
    pass_(names);
    return absl::OkStatus();
  }
  int64_t Work(const Call& /*call*/) const override { return SharedWork() + 1; }
  int64_t SharedWork() const override { return kSliceMultiplyAdds; }
  std::optional<int64_t> Rows(const Call& call) const override {
    return call.Input("x").value().shape[0];
  }

 private:
  struct Counted : Task {
    absl::string_view name;
    int passes = 0;
  };

  std::function<void(const std::string&)> pass_;
};

}  // namespace lanewise
