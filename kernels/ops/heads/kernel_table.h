// The kernels behind head argmax, and the memory layouts that they read. Kernels never allocate or
// schedule, touch nothing outside the arrays described here, and can compute any part of a result.
#pragma once

#include <cstdint>

#include "kernels/base/dtype.h"
#include "kernels/ops/shared/byte_dot_args.h"

namespace lanewise {

enum class Isa : uint8_t;

// Rows and columns are padded to multiples of this.
inline constexpr int64_t kHeadTile = kByteTile;

// The screen stores each weight as a 10-bit code, in two places.
//
// The upper six bits are the coarse code. A tile is 16 rows, stored as groups of 16 columns. A
// group is three 64-byte lines, in which byte 4 * row + j holds column j, 4 + j or 8 + j (by line)
// in its low six bits, and a third of column 12 + j in its top two (most significant in the first
// line).
inline constexpr int64_t kCoarseLineBytes = 64;
inline constexpr int64_t kCoarseGroupBytes = 3 * kCoarseLineBytes;
// The lower four bits are the fine code, stored by rows because few rows need it. In each group of
// 128 columns, byte j holds column j in its low half and column 64 + j in its high half.
inline constexpr int64_t kFineGroup = 128;

struct ScanArgs {
  DType dtype;          // f32, f16 or bf16.
  const void* weights;  // [rows][width]
  const float* bias;    // [rows]
  int64_t width;        // Padded.
  const int32_t* ids;   // [count]: the rows to score, or null for the first `count`.
  int64_t count;
  const float* queries;  // [query_count][width]
  int64_t query_count;
  float* scores;  // [query_count][scores_stride]
  int64_t scores_stride;
};

// One head's screen. The arrays of floats have an entry for each padded row. screen.h explains
// them.
struct ScreenView {
  const float* mean;          // [width]
  const float* column_scale;  // [width]
  const uint8_t* coarse;
  const uint8_t* fine;  // [rows][fine_width / 2]
  const float* quantum;
  const float* bias;
  const float* norm;
  const float* coarse_error;
  const float* fine_error;
  int64_t rows;        // Padded.
  int64_t width;       // Padded.
  int64_t fine_width;  // Padded to kFineGroup.
};

// A query as one or two rows of int8 digits. screen_query.h explains the fields.
struct QueryDigits {
  int count;
  const int8_t* values;  // [count][fine_width]
  float quantum[2];
  int32_t sum[2];
  float norm;
  float remainder;
};

struct ScaledSums {
  float max_abs;     // Of the scaled query.
  float square_sum;  // Of the scaled query.
  float mean_dot;    // The sum of mean * x.
  float mean_abs;    // The sum of |mean * x|.
};

struct DigitSums {
  int32_t sum;       // Of the digits.
  float max_abs;     // Of what remains.
  float square_sum;  // Of what remains.
};

struct HeadKernels {
  // The definition of a score. Column k feeds logical lane k % 16 by fused multiply-adds in column
  // order, the lanes are added in the fixed tree of simd.h, and the bias is added last.
  void (*scan)(const ScanArgs& args);

  // scaled = x * column_scale.
  ScaledSums (*scale_query)(const ScreenView& screen, const float* x, float* scaled);
  // digits = round(values / quantum), which must be within +-127; then values -= quantum * digits.
  DigitSums (*take_digits)(float* values, int64_t width, float quantum, int8_t* digits);
  // Lays rows of digits out for coarse_dots. Both arrays have `rows` rounded up to even.
  void (*interleave)(const int8_t* digits, int64_t stride, int rows, int64_t width, int8_t* panel);
  // The exact dot product of every row's coarse codes with every row of digits.
  void (*coarse_dots)(const ByteDotArgs& args);
  // Turns one query's dots, [query.count][screen.rows], into each row's estimate and upper bound.
  void (*coarse_bounds)(const ScreenView& screen, const QueryDigits& query, const int32_t* dots,
                        float* estimates, float* bounds);
  // Tighter upper bounds from the fine codes: bounds[i] is for row ids[i].
  void (*fine_bounds)(const ScreenView& screen, const QueryDigits& query, const float* estimates,
                      const int32_t* ids, int64_t count, float* bounds);

  // In these two, `count` and `period` are multiples of kHeadTile, and no value is NaN.
  // maxima[j] is the largest values[i] with i % period == j. `period` is at most `count`.
  void (*fold_max)(const float* values, int64_t count, int64_t period, float* maxima);
  // Writes the indices of the values that reach `threshold`, ascending. Returns how many.
  int64_t (*collect)(const float* values, int64_t count, float threshold, int32_t* ids);
  // scores = exp((scores - best) / temperature). `count` is a multiple of kHeadTile.
  void (*weigh)(float* scores, int64_t count, float best, float temperature);
};

const HeadKernels& HeadKernelsFor(Isa isa);

}  // namespace lanewise
