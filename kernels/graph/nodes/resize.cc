// Resize, by the nearest neighbour or linearly, one axis after another.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/graph/nodes/compose.h"

namespace lanewise::graph {
namespace {

// Up to this length, coordinates along an axis are worked out in f32, as ONNX Runtime does. The
// rounding decides which neighbour is the nearest when two almost are. For longer axes f32 has too
// few bits, and f64 is used.
constexpr int64_t kLongestInF32 = int64_t{1} << 22;

struct Stretch {
  int64_t from;  // The axis's length in the input, and in the output.
  int64_t to;
  float scale = 1;
};
using Stretches = absl::InlinedVector<Stretch, kMaxRank>;

// How one output is computed: the input at index `low`, blended with the next input, which has the
// weight `share`.
struct Blend {
  int64_t low;
  float share;
};

struct ResizeRule {
  // These are in the order of the attributes' choices.
  enum Placing : uint8_t { kHalfPixel, kSymmetric, kPyTorch, kAlignCorners, kAsymmetric };
  enum Rounding : uint8_t { kHalfDown, kHalfUp, kDown, kUp };

  template <typename T>
  T PlaceOf(int64_t output, const Stretch& stretch) const {
    const auto at = static_cast<T>(output);
    const auto from = static_cast<T>(stretch.from);
    const auto to = static_cast<T>(stretch.to);
    const T scale = stretch.scale;
    if (placing == kAsymmetric) return at / scale;
    if (stretch.to == 1 && (placing == kPyTorch || placing == kAlignCorners)) return 0;
    if (placing == kAlignCorners) return at * (from - 1) / (to - 1);
    if (placing != kSymmetric) return (at + T{0.5}) / scale - T{0.5};
    // For this mode alone, ONNX Runtime takes the sum in f64 and rounds it once.
    const T offset = from / 2 * (1 - to / (scale * from));
    return static_cast<T>(double{offset} + (double{at} + 0.5) / double{scale} - 0.5);
  }

  Blend BlendOf(int64_t output, const Stretch& stretch) const {
    const double given = std::max(stretch.from, stretch.to) <= kLongestInF32
                             ? PlaceOf<float>(output, stretch)
                             : PlaceOf<double>(output, stretch);
    const double place = std::clamp(given, 0.0, static_cast<double>(stretch.from - 1));
    const auto low = static_cast<int64_t>(place);
    const double share = place - static_cast<double>(low);
    if (linear) return {low, static_cast<float>(share)};
    // As in ONNX Runtime, a coordinate that is this close to half-way counts as a tie.
    constexpr double kTieWidth = 1e-6;
    const bool up = rounding == kHalfDown ? share > 0.5 + kTieWidth
                    : rounding == kHalfUp ? share >= 0.5 - kTieWidth
                                          : rounding == kUp && share > 0;
    return {up ? low + 1 : low, 0};
  }

  bool linear;
  Placing placing;
  Rounding rounding;
  std::optional<std::vector<int64_t>> axes;
};

absl::StatusOr<Stretch> StretchBy(float scale, int64_t from) {
  const double exact = static_cast<double>(from) * scale;
  if (!(scale > 0 && exact < 0x1p48))
    return Invalid("scales: got ", scale, " for an axis of ", from);
  const bool is_short = from <= kLongestInF32 && exact <= kLongestInF32;
  return Stretch{from, static_cast<int64_t>(is_short ? static_cast<float>(exact) : exact), scale};
}

absl::StatusOr<Stretches> StretchesOf(const OperatorCall& call, const ResizeRule& rule) {
  const Value& x = call.in(0);
  Integers axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  if (rule.axes) axes.assign(rule.axes->begin(), rule.axes->end());
  LANEWISE_RETURN_IF_ERROR(Marked(axes, x.rank()).status());
  const bool by_size = call.has(3) && call.in(3).elements() > 0;
  if (!by_size && !call.has(2)) return Invalid("has neither scales nor sizes");
  Value& given = call.in(by_size ? 3 : 2);
  if (given.elements() != std::ssize(axes))
    return Invalid(by_size ? "sizes" : "scales", ": got ", given.elements(), " values, expected ",
                   axes.size());
  LANEWISE_RETURN_IF_ERROR(call.deferred.MakePlain(given));
  Stretches stretches;
  for (const int64_t length : x.shape) stretches.push_back({length, length});
  for (size_t i = 0; i < axes.size(); ++i) {
    Stretch& stretch = stretches[(axes[i] + x.rank()) % x.rank()];
    if (!by_size) {
      LANEWISE_ASSIGN_OR_RETURN(stretch, StretchBy(given.as<float>()[i], stretch.from));
      continue;
    }
    stretch.to = given.as<int64_t>()[i];
    if (stretch.to < 0 || (stretch.from == 0 && stretch.to > 0))
      return Invalid("sizes: got ", stretch.to, " for an axis of ", stretch.from);
    if (stretch.from > 0)
      stretch.scale = static_cast<float>(stretch.to) / static_cast<float>(stretch.from);
  }
  return stretches;
}

absl::StatusOr<Value> Stretched(const Value& x, int axis, const Stretch& stretch,
                                const ResizeRule& rule, Workspace& workspace) {
  Shape shape = x.shape;
  shape[axis] = stretch.to;
  LANEWISE_ASSIGN_OR_RETURN(Value y, NewValue(DType::kF32, shape, workspace));
  if (y.elements() == 0) return y;
  const int64_t inner = ElementsOf(absl::MakeConstSpan(shape).subspan(axis + 1));
  const int64_t outers = y.elements() / inner / stretch.to;
  // Blends are worked out for this many outputs at a time, and reused for every line of the tensor.
  constexpr int64_t kOutputs = 256;
  constexpr int64_t kFloatsForAThread = 1 << 15;
  const auto fill = [&](int64_t first, int64_t count) {
    Blend blends[kOutputs];
    for (int64_t i = 0; i < count; ++i) blends[i] = rule.BlendOf(first + i, stretch);
    for (int64_t outer = 0; outer < outers; ++outer) {
      float* to = FloatsOf(y) + (outer * stretch.to + first) * inner;
      for (const auto& [low, share] : absl::MakeConstSpan(blends, count)) {
        const float* from = x.as<float>() + (outer * stretch.from + low) * inner;
        for (int64_t i = 0; i < inner; ++i)
          *to++ = share == 0 ? from[i] : (1 - share) * from[i] + share * from[inner + i];
      }
    }
  };
  workspace.pool().ParallelForRanges(stretch.to, CeilDiv(kFloatsForAThread, outers * inner),
                                     [&](int64_t begin, int64_t end) {
                                       for (; begin < end; begin += kOutputs)
                                         fill(begin, std::min(kOutputs, end - begin));
                                     });
  return y;
}

absl::StatusOr<Value> Resized(const OperatorCall& call, const ResizeRule& rule) {
  LANEWISE_ASSIGN_OR_RETURN(Stretches stretches, StretchesOf(call, rule));
  Value y = call.in(0);
  // As in ONNX Runtime and PyTorch, scales that change no length change nothing.
  if (std::ranges::all_of(stretches, [](const auto& each) { return each.to == each.from; }))
    return y;
  const bool by_rows = HasChannelsFirst(y);
  if (by_rows) {
    LANEWISE_ASSIGN_OR_RETURN(y, RowsOf(call, y));
    std::swap(stretches[1], stretches[2]);
  }
  LANEWISE_RETURN_IF_ERROR(call.deferred.MakePlain(y));
  for (int axis = 0; axis < y.rank(); ++axis) {
    if (stretches[axis].scale == 1 && stretches[axis].to == stretches[axis].from) continue;
    LANEWISE_ASSIGN_OR_RETURN(y, Stretched(y, axis, stretches[axis], rule, call.workspace));
  }
  if (!by_rows) return y;
  return y.elements() > 0 ? SignalOf(y)
                          : Value{y.dtype, {y.shape[0], y.shape[2], y.shape[1]}, y.data};
}

bool HasWholeScales(const Setup& setup) {
  const Value* scales = setup.constant(2);
  return scales != nullptr && scales->dtype == DType::kF32 &&
         std::all_of(scales->as<float>(), scales->as<float>() + scales->elements(),
                     [](float scale) { return scale == std::trunc(scale); });
}

}  // namespace

absl::StatusOr<Operator> MakeResize(Setup& setup) {
  const ResizeRule rule = {
      setup.Choice("mode", {"nearest", "linear"}) == 1,
      static_cast<ResizeRule::Placing>(setup.Choice(
          "coordinate_transformation_mode", {"half_pixel", "half_pixel_symmetric",
                                             "pytorch_half_pixel", "align_corners", "asymmetric"})),
      static_cast<ResizeRule::Rounding>(setup.Choice(
          "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
      setup.Get<std::vector<int64_t>>("axes")};
  setup.Choice("keep_aspect_ratio_policy", {"stretch"});
  if (setup.Int("antialias", 0) != 0) setup.Lack("antialias");
  // ONNX's specification and ONNX Runtime put the far corner in different places, unless the scales
  // are whole.
  if (rule.placing == ResizeRule::kAlignCorners && !setup.has(3) && !HasWholeScales(setup))
    setup.Lack("align_corners and scales that may not be whole");
  // Asking for these attributes accepts them. They concern only modes that are refused.
  setup.Get<float>("cubic_coeff_a");
  setup.Get<float>("extrapolation_value");
  setup.Get<int64_t>("exclude_outside");
  return Operator{
      .defer = [=](const OperatorCall& call) { return SetOutput(call, Resized(call, rule)); }};
}

}  // namespace lanewise::graph
