// Col2Im, which adds overlapping patches into an image. ONNX calls them blocks. An inverse STFT
// joins its frames with it.
#include <algorithm>

#include "kernels/graph/nodes/compose.h"
#include "kernels/graph/nodes/strided.h"

namespace lanewise::graph {
namespace {

struct OverlapRule {
  // Each is empty if the file leaves it out.
  std::vector<int64_t> strides;
  std::vector<int64_t> dilations;
  std::vector<int64_t> pads;
};

struct OverlapAxis {
  int64_t length;  // Of the image.
  int64_t taps;    // Of a patch.
  int64_t stride;
  int64_t dilation;
  int64_t pad_start;
  int64_t patches;
};
using OverlapAxes = absl::InlinedVector<OverlapAxis, kMaxRank>;

absl::StatusOr<OverlapAxes> OverlapAxesOf(const OperatorCall& call, const OverlapRule& rule) {
  constexpr int64_t kMostSize = int64_t{1} << 30;
  LANEWISE_ASSIGN_OR_RETURN(const Integers image, ListOf(call.in(1), "image_shape"));
  LANEWISE_ASSIGN_OR_RETURN(const Integers patch, ListOf(call.in(2), "block_shape"));
  const size_t count = image.size();
  const auto fits = [&](absl::Span<const int64_t> list, size_t size, int64_t least) {
    return (list.empty() || list.size() == size) &&
           std::ranges::all_of(list, [&](int64_t v) { return v >= least && v <= kMostSize; });
  };
  const auto misfit = [&] {
    return Invalid("cannot cover an image of ", ShapeString(image), " with blocks of ",
                   ShapeString(patch), ", given its strides, dilations and pads");
  };
  if (patch.size() != count || !fits(image, count, 1) || !fits(patch, count, 1) ||
      !fits(rule.strides, count, 1) || !fits(rule.dilations, count, 1) ||
      !fits(rule.pads, 2 * count, 0))
    return misfit();
  OverlapAxes axes;
  for (size_t i = 0; i < count; ++i) {
    const auto at = [](const std::vector<int64_t>& list, size_t place, int64_t usual) {
      return list.empty() ? usual : list[place];
    };
    OverlapAxis& axis =
        axes.emplace_back(OverlapAxis{image[i], patch[i], at(rule.strides, i, 1),
                                      at(rule.dilations, i, 1), at(rule.pads, i, 0), 0});
    const int64_t room = axis.length + axis.pad_start + at(rule.pads, count + i, 0) - 1 -
                         (axis.taps - 1) * axis.dilation;
    if (room < 0) return misfit();
    axis.patches = room / axis.stride + 1;
  }
  return axes;
}

// Adds one tap of every patch to the image, for all the channels. `tap` counts through a patch in
// row-major order.
void AddTap(const Value& x, const OverlapAxes& axes, int64_t tap, const Value& y) {
  Shape shape = {y.shape[0] * y.shape[1]};
  Shape strides[] = {{x.elements() / shape[0]}, {y.elements() / shape[0]}};
  const float* from = x.as<float>() + tap * x.shape[2];
  float* to = FloatsOf(y);
  int64_t patch_stride = 1;
  int64_t pixel_stride = 1;
  for (int64_t place = std::ssize(axes) - 1; place >= 0; --place) {
    const OverlapAxis& axis = axes[place];
    const int64_t offset = tap % axis.taps * axis.dilation - axis.pad_start;
    const auto patches_before = [&](int64_t pixel) {
      return std::min(CeilDiv(std::max<int64_t>(pixel - offset, 0), axis.stride), axis.patches);
    };
    const Range inside = {patches_before(0), patches_before(axis.length)};
    if (inside.size() <= 0) return;
    from += inside.begin * patch_stride;
    to += (inside.begin * axis.stride + offset) * pixel_stride;
    shape.insert(shape.begin() + 1, inside.size());
    strides[0].insert(strides[0].begin() + 1, patch_stride);
    strides[1].insert(strides[1].begin() + 1, inside.size() > 1 ? axis.stride * pixel_stride : 0);
    tap /= axis.taps;
    patch_stride *= axis.patches;
    pixel_stride *= axis.length;
  }
  ForEachRun(shape, strides, [&](const StridedRun& run) {
    for (int64_t i = 0; i < run.count; ++i)
      to[run.first[1] + i * run.stride[1]] += from[run.first[0] + i * run.stride[0]];
  });
}

absl::Status RunCol2Im(const OperatorCall& call, const OverlapRule& rule) {
  const Value& x = call.in(0);
  LANEWISE_ASSIGN_OR_RETURN(const OverlapAxes axes, OverlapAxesOf(call, rule));
  int64_t taps = 1;
  int64_t patches = 1;
  for (const OverlapAxis& axis : axes) {
    taps = SaturatingProduct({taps, axis.taps});
    patches = SaturatingProduct({patches, axis.patches});
  }
  if (x.rank() != 3 || x.shape[1] % taps != 0 || x.shape[2] != patches)
    return Invalid("got shape ", ShapeString(x.shape), ", expected [N, C * ", taps, ", ", patches,
                   "]");
  Shape shape = {x.shape[0], x.shape[1] / taps};
  for (const OverlapAxis& axis : axes) shape.push_back(axis.length);
  LANEWISE_ASSIGN_OR_RETURN(float* y, call.NewOutputOf<float>(shape));
  std::fill_n(y, ElementsOf(shape), 0.0F);
  for (int64_t tap = 0; x.elements() > 0 && tap < taps; ++tap)
    AddTap(x, axes, tap, *call.outputs[0]);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Operator> MakeCol2Im(Setup& setup) {
  const auto list = [&](const char* name) {
    return setup.Get<std::vector<int64_t>>(name).value_or(std::vector<int64_t>());
  };
  return Operator{[rule = OverlapRule{list("strides"), list("dilations"), list("pads")}](
                      const OperatorCall& call) { return RunCol2Im(call, rule); }};
}

}  // namespace lanewise::graph
