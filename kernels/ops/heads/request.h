// A call to a set of heads, checked against their shape.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/base/tensor.h"
#include "kernels/ops/heads/draw.h"
#include "kernels/ops/heads/head_weights.h"
#include "kernels/ops/heads/input.h"

namespace lanewise {

// Borrows its input's tensors. A slot is a place in `heads`.
struct HeadsRequest {
  static constexpr int64_t kMaxHistory = int64_t{1} << 16;

  // Checks everything but the values of x, and leaves the output empty. `tables` may be null.
  static absl::StatusOr<HeadsRequest> From(const HeadsInput& input, const HeadShape& shape,
                                           const HeadShape* tables);

  int64_t slots() const { return std::ssize(heads); }
  // Where a row's results for a slot lie, in units of one search.
  int64_t PlaceOf(int64_t row, int64_t slot) const { return row * slots() + slot; }
  const char* X(int64_t row, int64_t slot) const;
  int64_t history_length() const { return input.history ? input.history->shape.back() : 0; }
  // Where the history of that row and slot starts.
  int64_t HistoryAt(int64_t row, int64_t slot) const;
  // The forced code or, once it has been searched for, the pick.
  int64_t CodeToEmbed(int64_t row, int64_t slot) const;
  // Whether every row takes part in the draw. Such a draw needs every score, so it cannot use the
  // screen.
  bool DrawsFromAll(int64_t vocab) const { return draw && top_k + std::ssize(banned) >= vocab; }

  HeadsInput input;
  int64_t batch = 0;
  std::vector<int32_t> heads;
  std::vector<int32_t> banned;  // Distinct.
  int64_t top_k = 1;            // At most the rows that are not banned.
  std::optional<DrawSettings> draw;
  int64_t first_drawing_head = 0;  // The number that head 0 has in its draws' hash.
  float penalty = 1;
  Shape output_shape;
  HeadsOutput output;
};

// Refuses a tensor that is not of integers from `least` to `limit` - 1.
absl::Status CheckIds(const TensorView& ids, int64_t least, int64_t limit);

}  // namespace lanewise
