// The nodes for causal attention in a stream: one computes the rotary embedding's angles, and the
// other attends over a KV cache. whole_attention.cc has ONNX's operators for whole tensors.
#include <algorithm>
#include <cmath>

#include "kernels/base/sizes.h"
#include "kernels/graph/nodes/layers.h"
#include "kernels/isa/dispatch.h"
#include "kernels/ops/attention/kernel_table.h"

namespace lanewise {

LANEWISE_DEFINE_DISPATCH(AttentionKernels)

namespace graph {
namespace {

class RopeAngles final : public Node {
 public:
  RopeAngles(const Rope& rope, int64_t width)
      : width_(width), frequencies_(RopeFrequencies(rope, width)), table_(kTabulated * width) {
    for (int64_t row = 0; row < kTabulated; ++row)
      RopeTurns(frequencies_, row, &table_[row * width]);
  }

  // It reads no other rows, but only a window is told the positions of its rows.
  Reach reach() const override { return Reach::kWindow; }
  absl::StatusOr<Size> SizeOf(absl::Span<const Size> inputs, bool /*ended*/) const override {
    return Size{inputs[0].length, width_};
  }
  int64_t bytes() const override { return std::ssize(table_) * sizeof(float); }

  absl::Status Run(const NodeCall& call) const override {
    float* turns = call.result.data;
    for (int64_t row = call.result.range.begin; row < call.result.range.end; ++row) {
      if (row < kTabulated) {
        std::copy_n(&table_[row * width_], width_, turns);
      } else {
        RopeTurns(frequencies_, row, turns);
      }
      turns += width_;
    }
    return absl::OkStatus();
  }

 private:
  // The first positions' angles are kept in a table, because a predictor visits them again for
  // every frame.
  static constexpr int64_t kTabulated = 32;

  int64_t width_;
  std::vector<double> frequencies_;
  std::vector<float> table_;
};

// Its KV cache is [key_heads][keys, values][slots][head_width], with row r in slot r % slots.
class Attention final : public Node {
 public:
  Attention(const AttentionShape& shape, float epsilon, Channels query_norm, Channels key_norm)
      : shape_(shape),
        query_width_(shape.query_heads * shape.head_width),
        key_width_(shape.key_heads * shape.head_width),
        epsilon_(epsilon),
        query_norm_(std::move(query_norm)),
        key_norm_(std::move(key_norm)) {}

  Reach reach() const override { return Reach::kWindow; }
  absl::StatusOr<Size> SizeOf(absl::Span<const Size> inputs, bool /*ended*/) const override {
    return Size{std::min(inputs[0].length, inputs[1].length), query_width_};
  }
  int64_t CacheFloats(int64_t rows) const override {
    return 2 * key_width_ * std::min(rows, shape_.window + kRepeatableRows);
  }
  Cost CostOf(const NodeCall& call) const override {
    // Its multiply-adds take about twice as long as those of a product.
    const int64_t seen = std::min(call.result.range.end, shape_.window);
    return {.multiply_adds = Bounded({call.rows(), 4 * query_width_, seen + kWorkPerFloat})};
  }
  int64_t bytes() const override { return query_norm_.bytes() + key_norm_.bytes(); }

  absl::Status Run(const NodeCall& call) const override { return RunTogether({&call, 1}); }

  absl::Status RunTogether(absl::Span<const NodeCall> calls) const override {
    constexpr int64_t kWorkForAThread = int64_t{1} << 15;
    const int64_t heads = shape_.key_heads;
    const int64_t each = CeilDiv(CostOf(calls[0]).multiply_adds, heads);
    calls[0].pool.ParallelForRanges(std::ssize(calls) * heads, CeilDiv(kWorkForAThread, each),
                                    [&](int64_t begin, int64_t end) {
                                      for (int64_t i = begin; i < end; ++i)
                                        RunKeyHead(calls[i / heads], i % heads);
                                    });
    return absl::OkStatus();
  }

 private:
  // Copies some heads, applying their norm if they have one, and then the rotary embedding.
  void Prepare(const NodeCall& call, const float* from, int64_t heads, const Channels& norm,
               const float* turns, float* to) const {
    const int64_t width = shape_.head_width;
    if (norm.values.empty()) {
      std::copy_n(from, heads * width, to);
    } else {
      ValueKernelsFor(call.isa).normalize({.x = from,
                                           .x_stride = width,
                                           .rows = heads,
                                           .columns = width,
                                           .centred = false,
                                           .epsilon = epsilon_,
                                           .weight = norm.values.data(),
                                           .y = to,
                                           .y_stride = width});
    }
    AttentionKernelsFor(call.isa).rotate(to, heads, width, turns);
  }

  // Computes all the call's rows for one key head, and for the query heads that share it.
  void RunKeyHead(const NodeCall& call, int64_t head) const {
    const int64_t width = shape_.head_width;
    const int64_t group = shape_.query_heads / shape_.key_heads;
    const int64_t slots = std::ssize(call.cache) / (2 * key_width_);
    float* const keys = call.cache.data() + 2 * head * slots * width;
    float* const values = keys + slots * width;
    const Range& rows = call.result.range;
    const auto row_of = [](const Rows& signal, int64_t row) {
      return signal.data + (row - signal.range.begin) * signal.width;
    };
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const float* const x = row_of(call.inputs[0], row);
      const float* const turns = row_of(call.inputs[1], row);
      const float* const key = x + query_width_ + head * width;
      Prepare(call, key, 1, key_norm_, turns, keys + row % slots * width);
      std::copy_n(key + key_width_, width, values + row % slots * width);
      // The prepared queries are stored where their results will go. That is safe, because each
      // query is used up before its result is written.
      float* const out = row_of(call.result, row) + head * group * width;
      Prepare(call, x + head * group * width, group, query_norm_, turns, out);
      const int64_t positions = std::min(row + 1, shape_.window);
      AttentionKernelsFor(call.isa).attend({.queries = out,
                                            .heads = group,
                                            .head_width = width,
                                            .keys = keys,
                                            .values = values,
                                            .slots = slots,
                                            .first = (row + 1 - positions) % slots,
                                            .positions = positions,
                                            .scale = 1 / std::sqrt(static_cast<float>(width)),
                                            .out = out,
                                            .cold = row == rows.begin});
    }
  }

  AttentionShape shape_;
  int64_t query_width_;
  int64_t key_width_;
  float epsilon_;
  Channels query_norm_;
  Channels key_norm_;
};

}  // namespace

NodePtr RopeNode(const Rope& rope, int64_t head_width) {
  return std::make_unique<RopeAngles>(rope, head_width);
}

NodePtr AttentionNode(const AttentionShape& shape, float epsilon, Channels query_norm,
                      Channels key_norm) {
  return std::make_unique<Attention>(shape, epsilon, std::move(query_norm), std::move(key_norm));
}

}  // namespace graph
}  // namespace lanewise
