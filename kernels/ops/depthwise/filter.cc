#include "kernels/ops/depthwise/filter.h"

#include <cstring>

#include "kernels/base/floats.h"
#include "kernels/base/status_macros.h"
#include "kernels/ops/values/values.h"

namespace lanewise {
namespace {

absl::Status CheckRange(const char* name, int64_t value, int64_t least, int64_t most) {
  if (value >= least && value <= most) return absl::OkStatus();
  return Invalid(name, ": got ", value, ", expected ", least, " to ", most);
}

absl::Status ReadShape(const DepthwiseWeights& weights, bool transposed, Filter& filter) {
  LANEWISE_RETURN_IF_ERROR(CheckFloats(weights.weight));
  const Shape& shape = weights.weight.shape;
  const auto rank = static_cast<int>(shape.size());
  if (weights.taps_first) {
    if (rank < 2 || rank > 4) {
      return Invalid("got shape ", ShapeString(shape),
                     ", expected [K, C], [Kh, Kw, C] or [Kh, Kw, C, m]");
    }
    filter.dims = rank == 2 ? 1 : 2;
    filter.channels = shape[filter.dims] * (rank == 4 ? shape[3] : 1);
    if (rank == 4) filter.multiplier = shape[3];
  } else {
    if (rank < 3 || rank > 4 || (shape[1] != 1 && !transposed)) {
      return Invalid("got shape ", ShapeString(shape),
                     ", expected [C*m, 1, K] or [C*m, 1, Kh, Kw]");
    }
    filter.dims = rank - 2;
    filter.channels = shape[0] * shape[1];
    if (transposed) filter.multiplier = shape[1];
  }
  const int first_tap_axis = weights.taps_first ? 0 : 2;
  if (filter.dims == 2) filter.height.taps = shape[first_tap_axis];
  filter.width.taps = shape[first_tap_axis + filter.dims - 1];
  LANEWISE_RETURN_IF_ERROR(CheckRange("channels", filter.channels, 1, Filter::kMaxChannels));
  LANEWISE_RETURN_IF_ERROR(CheckRange("taps", filter.taps(), 1, Filter::kMaxOption));
  return CheckFinite(weights.weight);
}

// The entry for axis `index` of a list with one for each axis or one for both.
absl::StatusOr<int64_t> PerAxis(const char* name, const std::vector<int64_t>& list, int dims,
                                int index) {
  if (list.empty()) return 1;
  if (std::ssize(list) > dims) {
    return Invalid(name, ": got ", list.size(), " entries, expected one for each of ", dims,
                   " axes");
  }
  const int64_t value = list[list.size() == 1 ? 0 : index];
  LANEWISE_RETURN_IF_ERROR(CheckRange(name, value, 1, Filter::kMaxOption));
  return value;
}

absl::Status ReadAxis(const DepthwiseOptions& options, int dims, int index, Axis& axis) {
  LANEWISE_ASSIGN_OR_RETURN(axis.stride, PerAxis("stride", options.stride, dims, index));
  LANEWISE_ASSIGN_OR_RETURN(axis.dilation, PerAxis("dilation", options.dilation, dims, index));
  LANEWISE_RETURN_IF_ERROR(CheckRange("dilation * (K - 1)", axis.reach(), 0, Filter::kMaxOption));
  if (options.pads.empty()) return absl::OkStatus();
  if (std::ssize(options.pads) != 2 * dims) {
    return Invalid("pads: got ", options.pads.size(), " entries, expected ",
                   dims == 1 ? "[start, end]" : "[top, left, bottom, right]");
  }
  axis.pad_start = options.pads[index];
  axis.pad_end = options.pads[dims + index];
  LANEWISE_RETURN_IF_ERROR(CheckRange("pads", axis.pad_start, 0, Filter::kMaxOption));
  return CheckRange("pads", axis.pad_end, 0, Filter::kMaxOption);
}

absl::Status ReadOptions(const DepthwiseOptions& options, Filter& filter) {
  if (filter.dims == 2) LANEWISE_RETURN_IF_ERROR(ReadAxis(options, 2, 0, filter.height));
  Axis& width = filter.width;
  LANEWISE_RETURN_IF_ERROR(ReadAxis(options, filter.dims, filter.dims - 1, width));
  if (options.transposed && filter.dims == 2)
    return Invalid("transposed: got a 2-D weight, expected a 1-D one");
  if (!options.transposed && options.output_padding != 0) {
    return Invalid("output_padding: got ", options.output_padding,
                   ", expected 0 unless transposed");
  }
  width.transposed = options.transposed;
  width.output_padding = options.output_padding;
  LANEWISE_RETURN_IF_ERROR(CheckRange("output_padding", width.output_padding, 0,
                                      std::max(width.stride, width.dilation) - 1));
  if (const auto m = options.multiplier) {
    if (*m < 1 || filter.channels % *m != 0 || filter.multiplier.value_or(*m) != *m) {
      return Invalid("multiplier: got ", *m, ", expected ",
                     filter.multiplier ? absl::StrCat(*filter.multiplier)
                                       : absl::StrCat("a divisor of ", filter.channels));
    }
    filter.multiplier = m;
  }
  filter.channels_last = options.channels_last;
  filter.activation = options.activation;
  return absl::OkStatus();
}

void PlanRuns(Filter& filter) {
  const Axis& width = filter.width;
  if (width.transposed) {
    filter.period = width.stride;
    filter.runs.resize(width.stride);
    for (int32_t k = 0; k < width.taps; ++k) {
      const int64_t offset = k * width.dilation;
      filter.runs[offset % width.stride].push_back(
          {0, static_cast<int32_t>(-(offset / width.stride)), k});
    }
    return;
  }
  // With a dilation, it is outputs that far apart that read the same pixels.
  if (SharesLoads(width.taps, width.stride) && (width.stride == 1 || width.dilation == 1)) {
    filter.run_length = static_cast<int>(width.taps);
    filter.slide = static_cast<int>(width.stride);
    filter.period = filter.spacing = width.dilation;
  } else {
    filter.spacing = width.stride;
  }
  std::vector<TapRun>& runs = filter.runs.emplace_back();
  for (int32_t tap = 0; tap < filter.taps(); tap += filter.run_length) {
    runs.push_back({static_cast<int32_t>(tap / width.taps * filter.height.dilation),
                    static_cast<int32_t>(tap % width.taps * width.dilation), tap});
  }
}

absl::Status StoreWeights(const DepthwiseWeights& weights, Filter& filter) {
  filter.dtype = weights.weight.dtype;
  // A tap's weights take an odd number of cache lines, so that the taps fall in different sets.
  filter.weights_stride = (CeilDiv(filter.channels, kLineChannels) | 1) * kLineChannels;
  const int64_t size = DTypeSize(filter.dtype);
  const int64_t count = filter.taps() * filter.weights_stride;
  LANEWISE_ASSIGN_OR_RETURN(filter.weights, AlignedBuffer::Allocate(count * size));
  for (int64_t tap = 0; tap < filter.taps(); ++tap) {
    for (int64_t c = 0; c < filter.channels; ++c) {
      const int64_t from = weights.taps_first ? tap * filter.channels + c : c * filter.taps() + tap;
      std::memcpy(filter.weights.as<char>() + (tap * filter.weights_stride + c) * size,
                  &weights.weight.bytes[from * size], size);
    }
  }
  ZeroSubnormals(filter.dtype, filter.weights.as<char>(), count);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Filter> Filter::From(const DepthwiseWeights& weights,
                                    const DepthwiseOptions& options) {
  Filter filter;
  LANEWISE_RETURN_IF_ERROR(InContext("weight", ReadShape(weights, options.transposed, filter)));
  LANEWISE_RETURN_IF_ERROR(ReadOptions(options, filter));
  LANEWISE_RETURN_IF_ERROR(StoreWeights(weights, filter));
  LANEWISE_ASSIGN_OR_RETURN(filter.bias, InContext("bias", PerOutput(weights.bias, filter.channels,
                                                                     filter.weights_stride)));
  PlanRuns(filter);
  return filter;
}

Shape Filter::ShapeOf(int64_t batch, int64_t features, int64_t rows, int64_t columns) const {
  Shape shape = dims == 1 ? Shape{batch, columns} : Shape{batch, rows, columns};
  shape.insert(channels_last ? shape.end() : shape.begin() + 1, features);
  return shape;
}

}  // namespace lanewise
