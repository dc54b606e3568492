// Attention and RotaryEmbedding on whole tensors, which exporters write from opset 23 on. The
// attention of a live stream, with its cache, is in attention.cc.
#include <algorithm>
#include <cmath>

#include "kernels/graph/nodes/compose.h"
#include "kernels/graph/nodes/strided.h"
#include "kernels/ops/math/kernel_table.h"

namespace lanewise::graph {
namespace {

// Returns x as [batch, heads, length, width]. A value with three axes has its heads side by side in
// each row.
absl::StatusOr<Value> ByHead(const OperatorCall& call, const Value& x, int64_t heads) {
  if (x.rank() == 4) return Value{x.dtype, x.shape, x.data};
  if (x.rank() != 3 || heads < 1 || x.shape[2] < heads || x.shape[2] % heads != 0)
    return Invalid("got shape ", ShapeString(x.shape), ", expected four axes, or three with ",
                   heads, " heads in the last");
  return Permuted({x.dtype, {x.shape[0], x.shape[1], heads, x.shape[2] / heads}, x.data},
                  {0, 2, 1, 3}, call.workspace);
}

// Sets the output from y, which is [batch, heads, length, width], in the layout of the first input.
absl::Status SetHeadsOutput(const OperatorCall& call, const Value& y) {
  if (call.in(0).rank() == 4) return SetOutput(call, y).status();
  LANEWISE_ASSIGN_OR_RETURN(Value rows, Permuted(y, {0, 2, 1, 3}, call.workspace));
  return SetOutput(call, Reshaped(call, rows, {y.shape[0], y.shape[2], y.shape[1] * y.shape[3]}))
      .status();
}

struct WholeAttention {
  // Turns the products of queries and keys, [batch, heads, queries, keys], into attention weights
  // in place: it scales them, masks them and takes the softmax.
  absl::Status Weigh(const OperatorCall& call, const Value& scores, float factor) const {
    const int64_t keys = scores.shape[3];
    Shape masked = scores.shape;
    Strided mask = {nullptr, Shape(4, 0)};
    if (call.has(3)) {
      const Value& given = call.in(3);
      if (short_masks && given.rank() > 0) masked[3] = std::min(given.shape.back(), keys);
      if (Broadcast(given.shape, masked).value_or(Shape()) != masked)
        return Invalid("attn_mask: got shape ", ShapeString(given.shape), " for scores of ",
                       ShapeString(scores.shape));
      mask = Strided::Of(given, masked);
    }
    const bool flags = call.has(3) && call.in(3).dtype == DType::kBool;
    const int64_t heads = scores.shape[1];
    const int64_t queries = scores.shape[2];
    const auto weigh = [&](int64_t row) {
      float* const y = FloatsOf(scores) + row * keys;
      const int64_t query = row % queries;
      const int64_t seen = causal ? std::min(query + 1, masked[3]) : masked[3];
      int64_t at = row / queries / heads * mask.strides[0] +
                   row / queries % heads * mask.strides[1] + query * mask.strides[2];
      for (int64_t i = 0; i < seen; ++i, at += mask.strides[3]) {
        y[i] *= factor;
        if (flags && mask.data[at] == 0) y[i] = -INFINITY;
        if (!flags && mask.data != nullptr) y[i] += reinterpret_cast<const float*>(mask.data)[at];
      }
      // A query that may see no key gives zeros.
      const bool blind = std::all_of(y, y + seen, [](float score) { return score == -INFINITY; });
      if (!blind) MathKernelsFor(call.isa()).softmax(y, 1, seen, y);
      std::fill(blind ? y : y + seen, y + keys, 0.0F);
    };
    if (scores.elements() == 0) return absl::OkStatus();
    constexpr int64_t kFloatsForAThread = 1 << 13;
    call.workspace.pool().ParallelForRanges(scores.elements() / keys,
                                            CeilDiv(kFloatsForAThread, keys),
                                            [&](int64_t begin, int64_t end) {
                                              for (; begin < end; ++begin) weigh(begin);
                                            });
    return absl::OkStatus();
  }

  absl::Status operator()(const OperatorCall& call) const {
    LANEWISE_ASSIGN_OR_RETURN(Value q, ByHead(call, call.in(0), query_heads));
    LANEWISE_ASSIGN_OR_RETURN(Value k, ByHead(call, call.in(1), key_heads));
    LANEWISE_ASSIGN_OR_RETURN(const Value v, ByHead(call, call.in(2), key_heads));
    const Shape own = q.shape;
    if (k.shape != Shape{own[0], v.shape[1], v.shape[2], own[3]} || v.shape[0] != own[0] ||
        k.shape[1] == 0 || own[1] % k.shape[1] != 0) {
      return Invalid("got queries of ", ShapeString(own), ", keys of ", ShapeString(k.shape),
                     " and values of ", ShapeString(v.shape), ", which do not fit each other");
    }
    // Query heads that share a key head are multiplied as one matrix.
    q.shape = {own[0], k.shape[1], own[1] / k.shape[1] * own[2], own[3]};
    LANEWISE_ASSIGN_OR_RETURN(k, Permuted(k, {0, 1, 3, 2}, call.workspace));
    LANEWISE_ASSIGN_OR_RETURN(const Value scores, Multiplied(q, k, call.workspace));
    LANEWISE_RETURN_IF_ERROR(Weigh(call,
                                   {DType::kF32, {own[0], own[1], own[2], v.shape[2]}, scores.data},
                                   scale.value_or(1 / std::sqrt(static_cast<float>(own[3])))));
    LANEWISE_ASSIGN_OR_RETURN(Value y, Multiplied(scores, v, call.workspace));
    y.shape = {own[0], own[1], own[2], v.shape[3]};
    return SetHeadsOutput(call, y);
  }

  int64_t query_heads;
  int64_t key_heads;
  std::optional<float> scale;
  bool causal;
  bool short_masks;  // Keys beyond the end of a mask are hidden.
};

struct WholeRotation {
  absl::Status operator()(const OperatorCall& call) const {
    LANEWISE_ASSIGN_OR_RETURN(const Value x, ByHead(call, call.in(0), heads));
    const int64_t length = x.shape[2];
    const int64_t width = x.shape[3];
    const int64_t pairs = (turned_width == 0 ? width : turned_width) / 2;
    // With position_ids, the tables have a row for each id. Without, they have a row for each row
    // of x.
    const bool placed = call.has(3);
    const Shape& table = call.in(1).shape;
    const Shape& places = placed ? call.in(3).shape : table;
    if (pairs < 0 || pairs > width / 2 || table.size() != (placed ? 2U : 3U) ||
        table.back() != pairs || table != call.in(2).shape || places.size() != (placed ? 2U : 3U) ||
        places[1] != length || (places[0] != 1 && places[0] != x.shape[0])) {
      return Invalid("cannot turn heads of ", ShapeString(x.shape), " by tables of ",
                     ShapeString(table), " and ", ShapeString(call.in(2).shape));
    }
    LANEWISE_ASSIGN_OR_RETURN(const Value y, NewValue(DType::kF32, x.shape, call.workspace));
    std::copy_n(x.as<float>(), x.elements(), FloatsOf(y));
    const int64_t apart = interleaved ? 1 : pairs;
    for (int64_t row = 0; row * width < x.elements(); ++row) {
      int64_t entry = row / length / x.shape[1] % places[0] * length + row % length;
      if (placed) {
        LANEWISE_ASSIGN_OR_RETURN(
            entry, Wrapped(call.in(3).as<int64_t>()[entry], table[0], "position_ids"));
      }
      const float* const cosines = call.in(1).as<float>() + entry * pairs;
      const float* const sines = call.in(2).as<float>() + entry * pairs;
      for (int64_t i = 0; i < pairs; ++i) {
        float* const first = FloatsOf(y) + row * width + (interleaved ? 2 * i : i);
        const float real = cosines[i] * first[0] - sines[i] * first[apart];
        first[apart] = sines[i] * first[0] + cosines[i] * first[apart];
        first[0] = real;
      }
    }
    return SetHeadsOutput(call, y);
  }

  int64_t heads;
  int64_t turned_width;  // How many of a head's columns are rotated. Zero means all of them.
  bool interleaved;
};

}  // namespace

absl::StatusOr<Operator> MakeAttention(Setup& setup) {
  setup.RefuseOutputsAfterFirst();
  setup.Get<int64_t>("qk_matmul_output_mode");  // It concerns only those outputs.
  setup.Get<int64_t>("softmax_precision");
  if (setup.has(4) || setup.has(5) || setup.has(6)) setup.Lack("a cache");
  if (setup.Get<float>("softcap").value_or(0) != 0) setup.Lack("softcap");
  for (const char* side : {"left_window_size", "right_window_size"}) {
    if (setup.Int(side, -1) != -1) setup.Lack(side);
  }
  if (setup.has(3) && setup.type(3) != DType::kBool && setup.type(3) != DType::kF32)
    setup.Lack(absl::StrCat("a mask of ", DTypeName(setup.type(3))));
  return Operator{WholeAttention{setup.Int("q_num_heads", 0), setup.Int("kv_num_heads", 0),
                                 setup.Get<float>("scale"), setup.Int("is_causal", 0) != 0,
                                 setup.opset() >= 24}};
}

absl::StatusOr<Operator> MakeRotaryEmbedding(Setup& setup) {
  return Operator{WholeRotation{setup.Int("num_heads", 0), setup.Int("rotary_embedding_dim", 0),
                                setup.Int("interleaved", 0) != 0}};
}

}  // namespace lanewise::graph
