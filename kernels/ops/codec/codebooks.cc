#include "kernels/ops/codec/codebooks.h"

#include <algorithm>
#include <functional>

#include "kernels/base/status_macros.h"
#include "kernels/ops/heads/request.h"

namespace lanewise {

absl::Status Codebooks::Check(const TensorView& codes) const {
  LANEWISE_RETURN_IF_ERROR(CheckIntegers(codes));
  if (codes.shape.size() != 3 || codes.shape[1] < least || codes.shape[1] > count) {
    return Invalid("got shape ", ShapeString(codes.shape), ", expected [B, Q, frames] with ",
                   least < count ? absl::StrCat(least, " to ") : "", count, " codebooks as Q");
  }
  return CheckIds(codes, 0, size);
}

void Codebooks::Sum(const TensorView& codes, int64_t item, const Range& frames,
                    float* vectors) const {
  const int64_t used = codes.shape[1];
  std::fill_n(vectors, frames.size() * 2 * width, 0.0F);
  for (int64_t frame = frames.begin; frame < frames.end; ++frame, vectors += 2 * width) {
    for (int64_t book = 0; book < used; ++book) {
      const int64_t code = IntegerAt(codes, (item * used + book) * codes.shape[2] + frame);
      const float* const row = rows.as<float>() + (book * size + code) * width;
      float* const sum = book < semantic ? vectors : vectors + width;
      std::transform(sum, sum + width, row, sum, std::plus());
    }
  }
}

}  // namespace lanewise
