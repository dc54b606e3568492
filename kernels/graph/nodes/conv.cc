// The nodes for convolutions along time, full and depthwise. conv_operator.cc has the ONNX
// operators that use them.
#include <algorithm>

#include "kernels/base/mix.h"
#include "kernels/base/status_macros.h"
#include "kernels/graph/nodes/layers.h"

namespace lanewise::graph {
namespace {

// A convolution. Any inputs after the first are residuals that it has absorbed.
class ConvLayer final : public Node {
 public:
  ConvLayer(std::shared_ptr<const Conv> conv, const Axis& axis)
      : conv_(std::move(conv)), axis_(axis) {}

  Reach reach() const override { return Reach::kWindow; }
  absl::StatusOr<Size> SizeOf(absl::Span<const Size> inputs, bool ended) const override {
    const int64_t consumed = inputs[0].length;
    LANEWISE_RETURN_IF_ERROR(CheckConvLength(consumed));
    int64_t length =
        ended ? axis_.Outputs(consumed) : conv_->tiling().SettledOutputs(axis_, consumed);
    const int64_t width = conv_->shape().outputs / (fusion_.gate ? 2 : 1);
    for (const Size& residual : inputs.subspan(1)) {
      if (ended && residual.length != length) return UnequalLengths(length, residual.length);
      if (residual.width != width) return UnequalLengths(width, residual.width);
      // Stop at the start of a tile, because a tile that is cut would be computed twice.
      if (!ended) length = std::min(length, conv_->tiling().StartOfTile(axis_, residual.length));
    }
    return Size{length, width};
  }
  int64_t FirstNeeded(int64_t consumed, int64_t produced) const override {
    return std::clamp<int64_t>(conv_->tiling().FirstInput(axis_, produced), 0, consumed);
  }
  uint64_t fingerprint() const override {
    const ConvTiling& tiling = conv_->tiling();
    uint64_t hash = 0;
    for (const int64_t part :
         {axis_.taps, axis_.stride, axis_.dilation, axis_.pad_start, axis_.pad_end,
          axis_.output_padding, int64_t{axis_.transposed ? 1 : 0}, conv_->shape().inputs,
          conv_->shape().outputs, tiling.tile_positions, tiling.rows_per_position}) {
      hash = Mix(hash ^ part);
    }
    return hash;
  }
  bool lengthens() const override { return axis_.transposed && axis_.stride > 1; }
  // Without an epilogue, the kernel reads each value of a residual once, just before it writes the
  // same place in y.
  bool may_overwrite_later_inputs() const override { return !fusion_.has_epilogue(); }

  Cost CostOf(const NodeCall& call) const override {
    const Cost item = conv_->CostOf({axis_, call.inputs[0].range, call.result.range}, fusion_);
    return {0, item.scratch_bytes, Bounded({call.batch, item.multiply_adds})};
  }
  int64_t bytes() const override { return conv_->bytes() + std::ssize(scale_) * sizeof(float); }

  bool AbsorbBefore(const Pointwise& other) override {
    // The prologue can hold a norm and then one activation. Nodes are absorbed from last to first,
    // so nothing can follow the norm.
    if (fusion_.norm != nullptr) return false;
    if (other.kind == Pointwise::Kind::kStandardize) {
      norm_.assign(other.channels.begin(), other.channels.end());
      fusion_.norm = norm_.data();
      return true;
    }
    if (fusion_.slope != 1 || fusion_.has_prologue()) return false;
    if (other.kind == Pointwise::Kind::kLeakyRelu && other.scalar > 0 && other.scalar <= 1) {
      fusion_.slope = other.scalar;
      return true;
    }
    if (other.kind == Pointwise::Kind::kSnake) {
      snake_.assign(other.channels.begin(), other.channels.end());
      snake_.insert(snake_.end(), other.gains.begin(), other.gains.end());
      fusion_.snake_frequency = snake_.data();
      fusion_.snake_gain = snake_.data() + other.channels.size();
      return true;
    }
    // A ReLU is left for the convolution that usually computes its input, which can apply it for
    // free.
    if (other.kind != Pointwise::Kind::kActivation || other.activation == Activation::kRelu)
      return false;
    fusion_.before = other.activation;
    return true;
  }

  bool AbsorbAfter(const Pointwise& other) override {
    const bool scaled = fusion_.divisor != 1 || fusion_.factor != 1;
    const bool linear = !fusion_.has_epilogue();
    const bool bare = linear && residuals_ == 0 && !scaled;
    switch (other.kind) {
      case Pointwise::Kind::kAddScalar:
        // Adding 0 changes only -0, which a convolution never gives.
        return other.scalar == 0 && bare;
      case Pointwise::Kind::kActivation:
        if (bare) fusion_.activation = other.activation;
        return bare;
      case Pointwise::Kind::kGate:
        if (bare) fusion_.activation = other.activation, fusion_.gate = other.second_activation;
        return bare;
      case Pointwise::Kind::kMultiplyByChannels:
        if (residuals_ > 0 || scaled || fusion_.gate || !scale_.empty()) return false;
        scale_.assign(other.channels.begin(), other.channels.end());
        fusion_.scale = scale_.data();
        return true;
      case Pointwise::Kind::kAdd:
        if (scaled || residuals_ == (linear ? 2 : 1)) return false;
        ++residuals_;
        return true;
      case Pointwise::Kind::kDivideByScalar:
        if (linear && !scaled) fusion_.divisor = other.scalar;
        return linear && !scaled;
      case Pointwise::Kind::kMultiplyByScalar:
        if (!linear || fusion_.factor != 1) return false;
        fusion_.factor = other.scalar;
        return true;
      default:
        return false;
    }
  }

  absl::Status Run(const NodeCall& call) const override { return RunTogether({&call, 1}); }
  absl::Status RunTogether(absl::Span<const NodeCall> calls) const override {
    // With this many signals each weight is already used often enough, so longer lists are cut up.
    constexpr size_t kMostSignals = 1024;
    absl::InlinedVector<ConvRows, 1> signals;
    const auto apply = [&] {
      return conv_->ApplyTo(std::exchange(signals, {}), fusion_, calls[0].pool,
                            calls[0].limits.supervisor);
    };
    for (const NodeCall& call : calls) {
      for (int64_t item = 0; item < call.batch; ++item) {
        const auto rows_of = [&](const Rows& rows) {
          return rows.data + item * rows.range.size() * rows.width;
        };
        ConvRows& rows =
            signals.emplace_back(ConvRows{axis_, call.inputs[0].range, call.result.range,
                                          rows_of(call.inputs[0]), rows_of(call.result)});
        for (int i = 0; i < residuals_; ++i) rows.residuals[i] = rows_of(call.inputs[i + 1]);
        if (signals.size() == kMostSignals) LANEWISE_RETURN_IF_ERROR(apply());
      }
    }
    return apply();
  }

 private:
  std::shared_ptr<const Conv> conv_;
  Axis axis_;
  ConvFusion fusion_;
  std::vector<float> scale_;
  std::vector<float> snake_;
  std::vector<float> norm_;
  int residuals_ = 0;
};

class DepthwiseLayer final : public Node {
 public:
  explicit DepthwiseLayer(std::shared_ptr<const Depthwise> depthwise)
      : depthwise_(std::move(depthwise)), axis_(depthwise_->filter().width) {}

  Reach reach() const override { return Reach::kWindow; }
  absl::StatusOr<Size> SizeOf(absl::Span<const Size> inputs, bool ended) const override {
    const int64_t consumed = inputs[0].length;
    LANEWISE_RETURN_IF_ERROR(CheckConvLength(consumed));
    return Size{ended ? axis_.Outputs(consumed) : axis_.SettledOutputs(consumed),
                depthwise_->filter().channels};
  }
  int64_t FirstNeeded(int64_t consumed, int64_t produced) const override {
    const int64_t latest = consumed - axis_.History();
    if (produced >= axis_.SettledOutputs(consumed)) return latest;
    return std::min(latest, axis_.Window({produced, produced + 1}).begin);
  }
  uint64_t fingerprint() const override { return depthwise_->fingerprint(); }
  bool lengthens() const override { return axis_.transposed && axis_.stride > 1; }

  Cost CostOf(const NodeCall& call) const override {
    const Cost own = depthwise_->CostOf(ArgsOf(call));
    return {0, own.scratch_bytes, Bounded({own.multiply_adds}) + Node::CostOf(call).multiply_adds};
  }
  int64_t bytes() const override { return depthwise_->bytes(); }
  absl::Status Run(const NodeCall& call) const override {
    return depthwise_->ApplyTo(ArgsOf(call), call.pool, call.limits.supervisor);
  }

 private:
  static DepthwiseSpan ArgsOf(const NodeCall& call) {
    const Rows& x = call.inputs[0];
    return {.batch = call.batch,
            .channels = x.width,
            .count = x.range.size(),
            // There is no separate history: x has all the rows that are needed.
            .position = {x.range.begin},

            .outputs = call.result.range,
            .x = x.data,
            .y = call.result.data};
  }

  std::shared_ptr<const Depthwise> depthwise_;
  const Axis& axis_;
};

}  // namespace

absl::Status CheckConvLength(int64_t length) {
  if (length <= Axis::kMaxLength) return absl::OkStatus();
  return Invalid("got ", length, " steps, expected at most 2^40");
}

NodePtr ConvNode(std::shared_ptr<const Conv> conv, const Axis& axis) {
  return std::make_unique<ConvLayer>(std::move(conv), axis);
}
NodePtr DepthwiseNode(std::shared_ptr<const Depthwise> depthwise) {
  return std::make_unique<DepthwiseLayer>(std::move(depthwise));
}

}  // namespace lanewise::graph
