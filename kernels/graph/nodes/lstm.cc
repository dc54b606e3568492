// ONNX's LSTM. The input weights are applied to the whole sequence at once, so that only the
// product with the hidden state is left for the loop over time. Two directions run on two threads.
#include <algorithm>
#include <array>

#include "kernels/graph/nodes/compose.h"
#include "kernels/graph/nodes/strided.h"
#include "kernels/ops/dense/dense.h"
#include "kernels/runtime/slices.h"

namespace lanewise::graph {
namespace {

// The operator's inputs.
enum LstmInput : uint8_t {
  kSequence,
  kWeight,
  kRecurrence,
  kBias,
  kLengths,
  kHidden,
  kCell,
  kPeepholes
};

// The weights of one direction. Both layers have their gates in ONNX's order: input, output, forget
// and cell.
struct LstmDirection {
  Dense from_input;
  Dense from_hidden;
  bool backward;
};

class LstmRun {
 public:
  LstmRun(const OperatorCall& call, const std::vector<LstmDirection>& directions, bool batch_first)
      : call_(call),
        workspace_(call.workspace),
        directions_(directions),
        batch_first_(batch_first),
        width_(directions[0].from_hidden.inputs()) {}

  absl::Status Run() {
    LANEWISE_RETURN_IF_ERROR(Begin());
    const int64_t count = std::ssize(directions_);
    // Reading a weight takes about as long as multiplying it by eight rows.
    const int64_t row_work = Bounded(
        {count, directions_[0].from_hidden.CostOf(std::max<int64_t>(batch_, 8)).multiply_adds});
    LANEWISE_RETURN_IF_ERROR(workspace_.Plan({.multiply_adds = Bounded({length_, row_work})}));
    for (int64_t d = 0; d < count && gates_.elements() > 0; ++d)
      LANEWISE_RETURN_IF_ERROR(Project(d));
    const int64_t slice = CeilDiv(kSliceMultiplyAdds, row_work);
    for (int64_t first = 0; first < length_ && batch_ > 0; first += slice) {
      const Range some = {first, std::min(first + slice, length_)};
      LANEWISE_RETURN_IF_ERROR(workspace_.Spend(some.size() * row_work));
      LANEWISE_RETURN_IF_ERROR(
          workspace_.pool().TryForRanges(count, 1, [&](int64_t begin, int64_t end) {
            for (int64_t d = begin; d < end; ++d) LANEWISE_RETURN_IF_ERROR(Advance(d, some));
            return absl::OkStatus();
          }));
    }
    if (batch_first_) {
      LANEWISE_ASSIGN_OR_RETURN(y_, Permuted(y_, {2, 0, 1, 3}, workspace_));
    }
    *call_.outputs[0] = y_;
    for (size_t i = 1; i < call_.outputs.size(); ++i) {
      LANEWISE_ASSIGN_OR_RETURN(*call_.outputs[i], Swapped(state_[i - 1]));
    }
    return absl::OkStatus();
  }

 private:
  // Converts a value from the file's layout to the one with the batch as the second axis, or back.
  absl::StatusOr<Value> Swapped(const Value& value) const {
    return batch_first_ ? Permuted(value, {1, 0, 2}, workspace_) : value;
  }

  absl::Status Begin() {
    const Shape& given = call_.in(kSequence).shape;
    const int64_t inputs = directions_[0].from_input.inputs();
    if (given.size() != 3 || given[2] != inputs)
      return Invalid("got shape ", ShapeString(given), ", expected three axes, ending in ", inputs);
    LANEWISE_ASSIGN_OR_RETURN(x_, Swapped(call_.in(kSequence)));
    length_ = x_.shape[0];
    batch_ = x_.shape[1];
    LANEWISE_RETURN_IF_ERROR(CheckLengths());
    const int64_t count = std::ssize(directions_);
    LANEWISE_ASSIGN_OR_RETURN(
        gates_, NewValue(DType::kF32, {count, length_, batch_, 4 * width_}, workspace_));
    LANEWISE_ASSIGN_OR_RETURN(y_,
                              NewValue(DType::kF32, {length_, count, batch_, width_}, workspace_));
    const Shape declared = {batch_first_ ? batch_ : count, batch_first_ ? count : batch_, width_};
    for (const int i : {0, 1}) {
      LANEWISE_ASSIGN_OR_RETURN(state_[i],
                                NewValue(DType::kF32, {count, batch_, width_}, workspace_));
      std::fill_n(FloatsOf(state_[i]), state_[i].elements(), 0.0F);
      if (!call_.has(kHidden + i)) continue;
      if (call_.in(kHidden + i).shape != declared) {
        return Invalid(i == 0 ? "initial_h" : "initial_c", ": got shape ",
                       ShapeString(call_.in(kHidden + i).shape), ", expected ",
                       ShapeString(declared));
      }
      LANEWISE_ASSIGN_OR_RETURN(const Value initial, Swapped(call_.in(kHidden + i)));
      std::copy_n(initial.as<float>(), initial.elements(), FloatsOf(state_[i]));
    }
    return absl::OkStatus();
  }

  int64_t LengthOf(int64_t item) const {
    return call_.has(kLengths) ? IntegerAt(call_.in(kLengths).view(), item) : length_;
  }

  absl::Status CheckLengths() const {
    if (!call_.has(kLengths)) return absl::OkStatus();
    if (call_.in(kLengths).shape != Shape{batch_})
      return Invalid("sequence_lens: got shape ", ShapeString(call_.in(kLengths).shape),
                     ", expected [", batch_, "]");
    for (int64_t item = 0; item < batch_; ++item) {
      if (LengthOf(item) < 0 || LengthOf(item) > length_)
        return Invalid("sequence_lens: got ", LengthOf(item), ", expected 0 to ", length_);
    }
    return absl::OkStatus();
  }

  float* GatesAt(int64_t direction, int64_t row) const {
    return FloatsOf(gates_) + (direction * length_ + row) * batch_ * 4 * width_;
  }

  absl::Status Project(int64_t direction) const {
    const Dense& dense = directions_[direction].from_input;
    const Cost cost = dense.CostOf(length_ * batch_);
    LANEWISE_RETURN_IF_ERROR(workspace_.Plan({0, cost.scratch_bytes, cost.multiply_adds}));
    LANEWISE_RETURN_IF_ERROR(workspace_.Spend(Bounded({cost.multiply_adds})));
    return dense.ApplyTo({length_ * batch_,
                          {DType::kF32, x_.data.get(), dense.inputs()},
                          {DType::kF32, nullptr, dense.outputs()},
                          {DType::kF32, GatesAt(direction, 0), dense.outputs()}},
                         workspace_.pool(), &workspace_);
  }

  // Runs one direction through a part of the sequence. `some` counts in the order in which this
  // direction goes.
  absl::Status Advance(int64_t direction, const Range& some) const {
    const LstmDirection& own = directions_[direction];
    // With two directions each has a thread already, and one row's product is too small to share
    // further.
    ThreadPool alone(1);
    ThreadPool& pool = directions_.size() > 1 ? alone : workspace_.pool();
    float* const hidden = FloatsOf(state_[0]) + direction * batch_ * width_;
    float* const cell = FloatsOf(state_[1]) + direction * batch_ * width_;
    for (int64_t count = some.begin; count < some.end; ++count) {
      const int64_t row = own.backward ? length_ - 1 - count : count;
      float* const gates = GatesAt(direction, row);
      LANEWISE_RETURN_IF_ERROR(own.from_hidden.ApplyTo({batch_,
                                                        {DType::kF32, hidden, width_},
                                                        {DType::kF32, gates, 4 * width_},
                                                        {DType::kF32, gates, 4 * width_}},
                                                       pool, nullptr));
      float* y = FloatsOf(y_) + (row * std::ssize(directions_) + direction) * batch_ * width_;
      for (int64_t item = 0; item < batch_; ++item, y += width_) {
        if (row >= LengthOf(item)) {
          std::fill_n(y, width_, 0.0F);
          // As in ONNX Runtime, an empty item ends with states of zeros.
          if (LengthOf(item) > 0) continue;
          for (float* state : {hidden, cell}) std::fill_n(state + item * width_, width_, 0.0F);
          continue;
        }
        UpdateCell(gates + item * 4 * width_, cell + item * width_, y);
        std::copy_n(y, width_, hidden + item * width_);
      }
    }
    return absl::OkStatus();
  }

  void UpdateCell(float* gates, float* cell, float* y) const {
    // to = activation(from) * scale + residual
    const auto apply = [&](Activation activation, const float* from, int64_t count,
                           const float* scale, const float* residual, void* to) {
      ValueKernelsFor(call_.isa())
          .finish({from,
                   0,
                   1,
                   count,
                   activation,
                   scale,
                   {DType::kF32, residual, 0},
                   {DType::kF32, to, 0}});
    };
    const float* const input = gates;
    const float* const output = gates + width_;
    const float* const forget = gates + 2 * width_;
    apply(Activation::kSigmoid, gates, 3 * width_, nullptr, nullptr, gates);
    apply(Activation::kNone, cell, width_, forget, nullptr, cell);
    apply(Activation::kTanh, gates + 3 * width_, width_, input, cell, cell);
    apply(Activation::kTanh, cell, width_, output, nullptr, y);
  }

  const OperatorCall& call_;
  Workspace& workspace_;
  const std::vector<LstmDirection>& directions_;
  const bool batch_first_;
  const int64_t width_;
  int64_t length_ = 0;
  int64_t batch_ = 0;
  Value x_;                     // [length, batch, inputs]
  Value gates_;                 // [directions, length, batch, 4 * width]
  Value y_;                     // [length, directions, batch, width]
  std::array<Value, 2> state_;  // The hidden state and the cell: [directions, batch, width].
};

// Packs the weights of direction `index`. The recurrence's bias is added to the input's, so that it
// is applied only once.
absl::StatusOr<LstmDirection> PackDirection(const Setup& setup, int64_t index, bool backward) {
  const auto matrix = [&](const Value& all) {
    const int64_t floats = all.shape[1] * all.shape[2];
    return TensorView::Of<float>({all.as<float>() + index * floats, static_cast<size_t>(floats)},
                                 {all.shape[1], all.shape[2]});
  };
  const int64_t gates = setup.constant(kWeight)->shape[1];
  std::vector<float> bias(gates);
  for (int64_t i = 0; setup.has(kBias) && i < gates; ++i) {
    const float* both = setup.constant(kBias)->as<float>() + index * 2 * gates;
    bias[i] = both[i] + both[gates + i];
  }
  const DenseOptions options = {.isa = setup.isa()};
  LANEWISE_ASSIGN_OR_RETURN(Dense from_input, Dense::Pack({matrix(*setup.constant(kWeight)), false,
                                                           TensorView::Of<float>(bias, {gates})},
                                                          options));
  LANEWISE_ASSIGN_OR_RETURN(Dense from_hidden,
                            Dense::Pack({matrix(*setup.constant(kRecurrence))}, options));
  return LstmDirection{std::move(from_input), std::move(from_hidden), backward};
}

}  // namespace

absl::StatusOr<Operator> MakeLSTM(Setup& setup) {
  if (setup.output_types.size() > 3)
    return Invalid("has ", setup.output_types.size(), " outputs, expected at most 3");
  const int direction = setup.Choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t count = direction == 2 ? 2 : 1;
  const bool batch_first = setup.Int("layout", 0) != 0;
  const std::optional<int64_t> hidden_size = setup.Get<int64_t>("hidden_size");
  setup.Choice("activations",
               {count == 1 ? "Sigmoid Tanh Tanh" : "Sigmoid Tanh Tanh Sigmoid Tanh Tanh"});
  if (setup.Int("input_forget", 0) != 0) setup.Lack("input_forget");
  if (setup.has(kPeepholes)) setup.Lack("peepholes");
  for (const LstmInput input : {kWeight, kRecurrence, kBias}) {
    if (!setup.has(input)) continue;
    if (setup.constant(input) == nullptr) setup.Lack("weights that are not constants");
    if (setup.constant(input) == nullptr || setup.type(input) != DType::kF32) return Operator();
  }
  const Shape& weight = setup.constant(kWeight)->shape;
  const int64_t width = weight.size() == 3 ? weight[1] / 4 : 0;
  if (width == 0 || weight != Shape{count, 4 * width, weight[2]} ||
      setup.constant(kRecurrence)->shape != Shape{count, 4 * width, width} ||
      (setup.has(kBias) && setup.constant(kBias)->shape != Shape{count, 8 * width}) ||
      hidden_size.value_or(width) != width) {
    return Invalid("has W of shape ", ShapeString(weight),
                   ", which does not fit its R, its B, its hidden_size or its direction");
  }

  const auto directions = std::make_shared<std::vector<LstmDirection>>();
  Operator op = {
      .run =
          [=](const OperatorCall& call) { return LstmRun(call, *directions, batch_first).Run(); },
      .packed_from = kWeight,
      .packed_until = kLengths,
      .row_work = count * 4 * width * (weight[2] + width),
      .summary = absl::StrCat(weight[2], " to ", count * width)};
  for (int64_t i = 0; i < count; ++i) {
    LANEWISE_ASSIGN_OR_RETURN(LstmDirection packed,
                              PackDirection(setup, i, i == 1 || direction == 1));
    op.bytes += packed.from_input.bytes() + packed.from_hidden.bytes();
    directions->push_back(std::move(packed));
  }
  return op;
}

}  // namespace lanewise::graph
