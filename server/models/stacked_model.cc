#include "server/models/stacked_model.h"

#include <algorithm>
#include <forward_list>

#include "kernels/base/sizes.h"
#include "kernels/base/status_macros.h"
#include "server/memory/budget.h"

namespace lanewise {
namespace {

// Calls are stacked only if their inputs without rows are equal. Those are compared under the
// scheduler's lock, so they must be small.
constexpr size_t kMostSharedBytes = 1 << 16;

struct WaitingCall : Model::Task {
  explicit WaitingCall(const Call& call) : call(call) {}
  const Call& call;
};

const Call& CallOf(const Model::Task* task) { return static_cast<const WaitingCall*>(task)->call; }

// Charges for the outputs twice, since the stacked outputs and their cut-out copies exist at the
// same time.
class TwiceTheOutputs final : public Supervisor {
 public:
  explicit TwiceTheOutputs(Supervisor* host) : host_(host) {}

  absl::Status Admit(const Cost& cost) override {
    return host_->Admit({2 * cost.output_bytes, cost.scratch_bytes, cost.multiply_adds});
  }
  absl::Status BetweenSlices(int64_t multiply_adds) override {
    return host_->BetweenSlices(multiply_adds);
  }

 private:
  Supervisor* host_;
};

// The shape `leading`, and then the axes of `shape` from `first` on.
Shape WithLeading(Shape leading, const Shape& shape, int first) {
  leading.insert(leading.end(), shape.begin() + first, shape.end());
  return leading;
}

}  // namespace

std::optional<int> AllButLastAxis(const Call& call) {
  const auto rank = static_cast<int>(call.Input("x").value().shape.size());
  return rank > 0 ? std::optional(rank - 1) : std::nullopt;
}

bool StackedModel::HasRows(absl::string_view input) const {
  const std::vector<TensorSpec>& specs = description().inputs;
  return std::any_of(specs.begin(), specs.end(),
                     [&](const TensorSpec& spec) { return spec.per_row && spec.name == input; });
}

std::optional<int64_t> StackedModel::Rows(const Call& call) const {
  const std::optional<int> axes = RowAxes(call);
  if (!axes) return std::nullopt;
  const Shape x = call.Input("x").value().shape;
  for (const auto& [name, tensor] : call.inputs) {
    const bool fits = HasRows(name)
                          ? tensor.shape.size() == x.size() &&
                                std::equal(x.begin(), x.begin() + *axes, tensor.shape.begin())
                          : tensor.bytes.size() <= kMostSharedBytes;
    if (!fits) return std::nullopt;
  }
  int64_t rows = 1;
  for (int axis = 0; axis < *axes; ++axis) rows = SaturatingProduct({rows, x[axis]});
  return rows;
}

bool StackedModel::CanShare(const Call& a, const Call& b) const {
  if (a.inputs.size() != b.inputs.size() ||
      !std::is_permutation(a.parameters.begin(), a.parameters.end(), b.parameters.begin(),
                           b.parameters.end())) {
    return false;
  }
  const int a_axes = RowAxes(a).value();
  const int b_axes = RowAxes(b).value();
  return std::all_of(a.inputs.begin(), a.inputs.end(), [&](const auto& input) {
    const TensorView& ours = input.second;
    const std::optional<TensorView> theirs = b.Input(input.first);
    if (!theirs || theirs->dtype != ours.dtype) return false;
    return HasRows(input.first)
               ? WithLeading({}, ours.shape, a_axes) == WithLeading({}, theirs->shape, b_axes)
               : ours.shape == theirs->shape && ours.bytes == theirs->bytes;
  });
}

absl::StatusOr<std::unique_ptr<Model::Task>> StackedModel::Begin(const Call& call,
                                                                 const Engine& /*engine*/) const {
  return std::make_unique<WaitingCall>(call);
}

absl::Status StackedModel::Advance(absl::Span<Task* const> tasks, const Engine& engine) const {
  if (tasks.size() == 1) {
    LANEWISE_ASSIGN_OR_RETURN(tasks[0]->outputs, Compute(CallOf(tasks[0]), engine));
    return absl::OkStatus();
  }
  TwiceTheOutputs twice(engine.limits.supervisor);
  Engine stacked = engine;
  if (engine.limits.supervisor != nullptr) stacked.limits.supervisor = &twice;
  // If memory runs out, the scheduler tries again with fewer calls, so no task may keep a half-made
  // output.
  absl::Status status = CatchingOutOfMemory([&] { return AdvanceTogether(tasks, stacked); });
  for (Task* task : tasks) {
    if (!status.ok()) task->outputs.reset();
  }
  return status;
}

absl::Status StackedModel::AdvanceTogether(absl::Span<Task* const> tasks,
                                           const Engine& engine) const {
  int64_t rows = 0;
  for (const Task* task : tasks) rows += Rows(CallOf(task)).value();
  Call call = CallOf(tasks[0]);
  const int axes = RowAxes(call).value();
  std::forward_list<std::string> storage;
  for (auto& [name, tensor] : call.inputs) {
    if (!HasRows(name)) continue;
    std::string& bytes = storage.emplace_front();
    tensor.shape = WithLeading({rows}, tensor.shape, axes);
    bytes.reserve(ByteSize(tensor.dtype, tensor.shape).value_or(0));
    for (const Task* task : tasks) {
      const absl::string_view part = CallOf(task).Input(name).value().bytes;
      bytes.append(part.data(), part.size());
    }
    tensor.bytes = bytes;
  }
  LANEWISE_ASSIGN_OR_RETURN(const std::vector<NamedTensor> outputs, Compute(call, engine));

  int64_t first_row = 0;
  for (Task* task : tasks) {
    const int64_t own_rows = Rows(CallOf(task)).value();
    Shape leading = CallOf(task).Input("x").value().shape;
    leading.resize(RowAxes(CallOf(task)).value());
    std::vector<NamedTensor>& parts = task->outputs.emplace();
    for (const auto& [name, tensor] : outputs) {
      const int64_t row_bytes = std::ssize(tensor.bytes) / rows;
      parts.push_back({name,
                       {tensor.dtype, WithLeading(leading, tensor.shape, 1),
                        tensor.bytes.substr(first_row * row_bytes, own_rows * row_bytes)}});
    }
    first_row += own_rows;
  }
  return absl::OkStatus();
}

}  // namespace lanewise
