#include "kernels/graph/nodes/margins.h"

#include <algorithm>

namespace lanewise::graph {
namespace {

class WithMargins final : public Node {
 public:
  explicit WithMargins(const Margins& margins) : margins_(margins) {}

  Reach reach() const override { return Reach::kWindow; }
  absl::StatusOr<Size> SizeOf(absl::Span<const Size> inputs, bool /*ended*/) const override {
    const auto [consumed, width] = inputs[0];
    const int64_t all = margins_.length + margins_.before + margins_.after;
    if (consumed >= margins_.length) return Size{all, width};
    if (consumed <= Mirrored(margins_.before)) return Size{0, width};
    return Size{std::clamp<int64_t>(consumed + margins_.before, 0, all), width};
  }
  int64_t FirstNeeded(int64_t consumed, int64_t produced) const override {
    const int64_t for_the_end = margins_.length - 1 - Mirrored(margins_.after);
    return std::clamp<int64_t>(std::min(produced - margins_.before, for_the_end), 0, consumed);
  }

  absl::Status Run(const NodeCall& call) const override {
    constexpr int64_t kFloatsForAThread = 1 << 15;
    const Rows& x = call.inputs[0];
    const Range& wanted = call.result.range;
    for (int64_t item = 0; item < call.batch; ++item) {
      const Rows from = {x.range, x.width, x.data + item * x.range.size() * x.width};
      float* const y = call.result.data + item * wanted.size() * x.width;
      const int64_t first = wanted.begin - margins_.before;
      call.pool.ParallelForRanges(wanted.size(), CeilDiv(kFloatsForAThread, x.width),
                                  [&](int64_t begin, int64_t end) {
                                    Copy(from, {first + begin, first + end}, y + begin * x.width);
                                  });
    }
    return absl::OkStatus();
  }

 private:
  // How far into the input a margin of this many rows looks.
  int64_t Mirrored(int64_t rows) const { return margins_.mode == PadMode::kReflect ? rows : 0; }

  // Writes the rows `places` of the input to y. Those that lie beyond the input's ends are padding.
  void Copy(const Rows& x, const Range& places, float* y) const {
    for (int64_t place = places.begin, rows = 0; place < places.end; place += rows) {
      const bool inside = place >= 0 && place < margins_.length;
      rows = inside ? std::min(places.end, margins_.length) - place : 1;
      if (!inside && margins_.mode == PadMode::kConstant) {
        y = std::fill_n(y, x.width, margins_.filler);
        continue;
      }
      const int64_t row = inside ? place : PlaceInside(margins_.mode, place, margins_.length);
      y = std::copy_n(x.data + (row - x.range.begin) * x.width, rows * x.width, y);
    }
  }

  Margins margins_;
};

}  // namespace

int64_t PlaceInside(PadMode mode, int64_t place, int64_t length) {
  if (mode == PadMode::kEdge || length == 1) return std::clamp<int64_t>(place, 0, length - 1);
  const int64_t period = mode == PadMode::kWrap ? length : 2 * (length - 1);
  place = (place % period + period) % period;
  return place < length ? place : period - place;
}

NodePtr MarginsNode(const Margins& margins) { return std::make_unique<WithMargins>(margins); }

}  // namespace lanewise::graph
