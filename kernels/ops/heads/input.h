// What a call to a set of heads takes and gives.
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/base/sampling.h"
#include "kernels/base/tensor.h"
#include "kernels/ops/heads/stats.h"

namespace lanewise {

enum class Embed : uint8_t { kNone, kRows, kSum };

// Lists of ids are int32 or int64. The order is: penalty, bans, temperature, top-k, top-p, draw.
struct HeadsInput {
  // f32, f16 or bf16: [B, D], shared by the heads, or [B, H, D], where H counts the chosen heads.
  TensorView x;
  // [H]: the heads to run, in the order of the output. By default, all.
  std::optional<TensorView> heads = std::nullopt;
  // [N]: rows that no head may pick.
  std::optional<TensorView> banned = std::nullopt;
  // If given, index and score gain a last axis of this length, best first. In a draw they gain
  // none, and it is how many rows take part, besides any that tie with the last; 0 then means all.
  std::optional<int64_t> top_k = std::nullopt;
  Sampling sampling = {};
  // Divides the positive scores of the ids in `history`, and multiplies their negative ones.
  std::optional<double> repetition_penalty = std::nullopt;
  std::optional<TensorView> history = std::nullopt;  // [T], [B, T] or [B, H, T], padded with -1.
  bool logits = false;
  Embed embed = Embed::kNone;
  std::optional<TensorView> forced = std::nullopt;  // [B, H]: codes to embed instead, or -1.
};

struct HeadsOutput {
  Tensor index;  // int32 [B, H] or [B, H, top_k]
  Tensor score;  // f32, the same shape
  HeadStats stats;
  std::optional<Tensor> logits;     // f32 [B, H, V], before penalties and bans.
  std::optional<Tensor> embedding;  // f32 [B, H, E], or summed in the heads' order, [B, E].
  std::optional<int64_t> seed;      // Of a draw. Given with the same input, it repeats the picks.
};

}  // namespace lanewise
