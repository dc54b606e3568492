// ONNX's DFT and STFT, on top of kernels/ops/fourier. Complex values have a last axis of 2, and
// real values a last axis of 1.
#include <algorithm>

#include "kernels/graph/nodes/compose.h"
#include "kernels/ops/fourier/fourier.h"
#include "kernels/runtime/scratch.h"
#include "kernels/runtime/slices.h"

namespace lanewise::graph {
namespace {

// The layout of the transforms' input or output in its tensor. A line is the data of one transform.
// Strides are in floats.
struct FourierLines {
  int64_t StartOf(int64_t line) const {
    return line / inner * outer_stride + line % inner * inner_stride;
  }

  int64_t points;
  int64_t parts;  // 1 if it is real, and 2 if it is complex.
  int64_t point_stride;
  // Lines are numbered along two axes, outer and inner. This is the length of the inner one.
  int64_t inner;
  int64_t inner_stride;
  int64_t outer_stride;
};

// All the transforms of one call, which have the same length.
struct Transforms {
  void Load(int64_t line, int signal, Fourier::Point* points) const {
    const float* from = x + in.StartOf(line);
    for (int64_t i = 0; i < in.points; ++i, from += in.point_stride) {
      const double weight = window != nullptr ? window[i] : 1;
      points[i].real[signal] = from[0] * weight;
      if (in.parts == 2) points[i].imaginary[signal] = from[1] * weight;
      if (!mirrored || i == 0 || 2 * i == length) continue;
      points[length - i].real[signal] = points[i].real[signal];
      points[length - i].imaginary[signal] = -points[i].imaginary[signal];
    }
  }

  void Store(const Fourier::Point* points, int signal, int64_t line) const {
    const double scale = inverse ? 1 / static_cast<double>(length) : 1;
    float* to = y + out.StartOf(line);
    for (int64_t i = 0; i < out.points; ++i, to += out.point_stride) {
      to[0] = static_cast<float>(points[i].real[signal] * scale);
      if (out.parts == 1) continue;
      to[1] = static_cast<float>(points[i].imaginary[signal] * scale);
      // A real signal's first and last bins are real. If one is negative, PyTorch takes its angle
      // as pi, but the formula that its exporter writes gives -pi unless the imaginary part is
      // above zero. So such a bin gets a positive imaginary part, far smaller than any rounding
      // error. A voice that reads those angles is otherwise a fifth too quiet.
      if (in.parts == 1 && to[0] < 0 && to[1] == 0) to[1] = to[0] * -0x1p-40F;
    }
  }

  absl::Status Run(Workspace& workspace) const {
    if (lines == 0) return absl::OkStatus();
    const int64_t groups = CeilDiv(lines, int64_t{Fourier::kSignals});
    const int64_t work = Fourier::WorkOf(length);
    const int64_t bytes = 2 * length * sizeof(Fourier::Point);
    // One transform cannot be interrupted, and with a large prime factor it takes quadratic time.
    constexpr int64_t kMostWork = 64 * kSliceMultiplyAdds;
    if (work > kMostWork) {
      return absl::ResourceExhaustedError(
          absl::StrCat("a transform of ", length,
                       " points is beyond the limit, as it has a large prime factor"));
    }
    // The table of roots of unity adds an eighth to the memory.
    LANEWISE_RETURN_IF_ERROR(workspace.Plan({0, bytes + bytes / 8, Bounded({groups, work})}));
    LANEWISE_RETURN_IF_ERROR(workspace.Spend(groups * work));
    const Fourier fourier(length, inverse);
    constexpr int64_t kWorkForAThread = 1 << 20;
    return RunInSlices({groups, CeilDiv(kWorkForAThread, work), work}, workspace.pool(), &workspace,
                       [&](int64_t begin, int64_t end) {
                         LANEWISE_ASSIGN_OR_RETURN(const Scratch scratch, Scratch::Borrow(bytes));
                         for (int64_t group = begin; group < end; ++group)
                           RunGroup(fourier, group,
                                    reinterpret_cast<Fourier::Point*>(scratch.data()));
                         return absl::OkStatus();
                       });
  }

  void RunGroup(const Fourier& fourier, int64_t group, Fourier::Point* points) const {
    const int64_t first = group * Fourier::kSignals;
    const int64_t count = std::min<int64_t>(Fourier::kSignals, lines - first);
    std::fill_n(points, length, Fourier::Point{});
    for (int i = 0; i < count; ++i) Load(first + i, i, points);
    const Fourier::Point* result = fourier.Transform(points, points + length);
    for (int i = 0; i < count; ++i) Store(result, i, first + i);
  }

  int64_t length;
  int64_t lines;
  const float* x;
  FourierLines in;  // It may have fewer points than the transform, and the rest are zeros.
  float* y;
  FourierLines out;
  const float* window = nullptr;
  bool inverse = false;
  bool mirrored = false;  // The input is the first half of a real signal's spectrum.
};

absl::Status CheckFourierLength(const char* what, int64_t length) {
  if (length >= 1 && length <= Fourier::kMaxLength) return absl::OkStatus();
  return Invalid(what, ": got ", length, ", expected 1 to ", Fourier::kMaxLength);
}

absl::Status RunStft(const OperatorCall& call, bool one_sided) {
  const Value& x = call.in(0);
  // PyTorch's older exporter leaves out the last axis of a real signal.
  const int64_t parts = x.rank() == 3 ? x.shape[2] : 1;
  if (x.rank() < 2 || x.rank() > 3 || parts < 1 || parts > (one_sided ? 1 : 2))
    return Invalid("got shape ", ShapeString(x.shape), ", expected [N, L, 1]",
                   one_sided ? "" : " or [N, L, 2]");
  LANEWISE_ASSIGN_OR_RETURN(const int64_t hop, SingleInteger(call, 1, "frame_step"));
  int64_t length = call.has(2) ? call.in(2).elements() : x.shape[1];
  if (call.has(3)) {
    LANEWISE_ASSIGN_OR_RETURN(length, SingleInteger(call, 3, "frame_length"));
  }
  LANEWISE_RETURN_IF_ERROR(CheckFourierLength("frame_length", length));
  if (call.has(2) && call.in(2).shape != Shape{length})
    return Invalid("window: got shape ", ShapeString(call.in(2).shape), ", expected [", length,
                   "]");
  if (hop < 1 || x.shape[1] < length)
    return Invalid("cannot cut ", x.shape[1], " samples into frames of ", length, ", ", hop,
                   " apart");
  const int64_t frames = (x.shape[1] - length) / hop + 1;
  const int64_t bins = one_sided ? length / 2 + 1 : length;
  LANEWISE_ASSIGN_OR_RETURN(float* y, call.NewOutputOf<float>({x.shape[0], frames, bins, 2}));
  const int64_t frame_stride = std::min(hop, x.shape[1]) * parts;
  return Transforms{.length = length,
                    .lines = x.shape[0] * frames,
                    .x = x.as<float>(),
                    .in = {length, parts, parts, frames, frame_stride, x.shape[1] * parts},
                    .y = y,
                    .out = {bins, 2, 2, 1, 0, 2 * bins},
                    .window = call.has(2) ? call.in(2).as<float>() : nullptr}
      .Run(call.workspace);
}

struct DftRule {
  int64_t axis;
  bool inverse;
  bool one_sided;
};

absl::Status RunDft(const OperatorCall& call, const DftRule& rule) {
  const Value& x = call.in(0);
  const bool to_real = rule.inverse && rule.one_sided;
  const int64_t parts = x.rank() >= 2 ? x.shape.back() : 0;
  if (rule.one_sided ? parts != (to_real ? 2 : 1) : parts < 1 || parts > 2)
    return Invalid("got shape ", ShapeString(x.shape), ", expected a last axis of ",
                   !rule.one_sided ? "1 or 2"
                   : to_real       ? "2"
                                   : "1");
  LANEWISE_ASSIGN_OR_RETURN(int64_t axis, call.has(2) ? SingleInteger(call, 2, "axis") : rule.axis);
  LANEWISE_ASSIGN_OR_RETURN(axis, Wrapped(axis, x.rank(), "axis"));
  if (axis == x.rank() - 1) return Invalid("axis: got the last, which holds a value's two parts");
  const int64_t given = x.shape[axis];
  LANEWISE_ASSIGN_OR_RETURN(const int64_t length, call.has(1) ? SingleInteger(call, 1, "dft_length")
                                                  : to_real   ? 2 * (given - 1)
                                                              : given);
  LANEWISE_RETURN_IF_ERROR(CheckFourierLength("dft_length", length));
  Shape shape = x.shape;
  shape[axis] = rule.one_sided && !to_real ? length / 2 + 1 : length;
  shape.back() = to_real ? 1 : 2;
  LANEWISE_ASSIGN_OR_RETURN(float* y, call.NewOutputOf<float>(shape));
  const int64_t inner = ElementsOf(absl::MakeConstSpan(shape).subspan(axis + 1)) / shape.back();
  const auto lines_of = [&](const Shape& own, int64_t points) {
    const int64_t stride = inner * own.back();
    return FourierLines{points, own.back(), stride, inner, own.back(), own[axis] * stride};
  };
  return Transforms{.length = length,
                    .lines = ElementsOf(shape) / shape[axis] / shape.back(),
                    .x = x.as<float>(),
                    .in = lines_of(x.shape, std::min(given, to_real ? length / 2 + 1 : length)),
                    .y = y,
                    .out = lines_of(shape, shape[axis]),
                    .inverse = rule.inverse,
                    .mirrored = to_real}
      .Run(call.workspace);
}

}  // namespace

absl::StatusOr<Operator> MakeSTFT(Setup& setup) {
  return Operator{[one_sided = setup.Int("onesided", 1) != 0](const OperatorCall& call) {
    return RunStft(call, one_sided);
  }};
}

absl::StatusOr<Operator> MakeDFT(Setup& setup) {
  const DftRule rule = {setup.opset() < 20 ? setup.Int("axis", 1) : -2,
                        setup.Int("inverse", 0) != 0, setup.Int("onesided", 0) != 0};
  return Operator{[=](const OperatorCall& call) { return RunDft(call, rule); }};
}

}  // namespace lanewise::graph
