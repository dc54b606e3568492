#include "kernels/graph/port.h"

#include <algorithm>

#include "kernels/ops/values/values.h"
#include "kernels/runtime/slices.h"

namespace lanewise::graph {
namespace {

absl::Status Convert(const Port& port, const Range& items, int64_t origin, const Rows& rows,
                     bool inward, Workspace& workspace) {
  constexpr int64_t kTileFloats = int64_t{1} << 15;
  const ValueKernels& kernels = ValueKernelsFor(workspace.isa());
  const int64_t width = port.channels.size();
  if (width == 0) return absl::OkStatus();
  const bool transposes = port.channel_stride != 1;
  // Items that follow one another on both sides are one long run of rows.
  const bool joined = !transposes && port.item_stride == rows.range.size() * port.row_stride;
  const int64_t length = rows.range.size() * (joined ? items.size() : 1);
  const int64_t tile = RoundUp(CeilDiv(kTileFloats, width), 16);
  const int64_t tiles = CeilDiv(length, tile);
  const int64_t floats = std::max<int64_t>(std::min(tile, length) * width, 1);
  const ValuesOut outer = {port.dtype, port.data,
                           transposes ? port.channel_stride : port.row_stride};
  const auto convert = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t first = i % tiles * tile;
      int64_t count = std::min(tile, length - first);
      int64_t columns = width;
      const ValuesOut theirs =
          Skip(outer, (items.begin + i / tiles) * port.item_stride +
                          (rows.range.begin - origin + first) * port.row_stride);
      const ValuesOut ours = {
          DType::kF32, rows.data + (i / tiles * length + first) * rows.width + port.channels.begin,
          rows.width};
      if (transposes && inward) std::swap(count, columns);
      if (!transposes && theirs.stride == width && ours.stride == width)
        columns *= std::exchange(count, 1);
      const ValuesOut& from = inward ? theirs : ours;
      (transposes ? kernels.transpose : kernels.copy)({from.dtype, from.data, from.stride}, count,
                                                      columns, inward ? ours : theirs);
    }
    return absl::OkStatus();
  };
  return RunInSlices(
      {(joined ? 1 : items.size()) * tiles, CeilDiv(kTileFloats, floats), floats * kWorkPerFloat},
      workspace.pool(), &workspace, convert);
}

}  // namespace

Port Port::Of(DType dtype, const void* data, const Size& size, bool channels_first) {
  const bool transposed = channels_first && size.width > 1 && size.length > 1;
  return {.dtype = dtype,
          .data = const_cast<void*>(data),
          .item_stride = Bounded({size.length, size.width}),
          .row_stride = transposed ? 1 : size.width,
          .channel_stride = transposed ? size.length : 1,
          .channels = {0, size.width}};
}

bool Port::Holds(int64_t batch, const Size& size) const {
  return dtype == DType::kF32 && channels.size() == size.width && channel_stride == 1 &&
         row_stride == size.width && (batch == 1 || item_stride == size.length * size.width);
}

absl::Status Port::CopyIn(const Range& items, int64_t origin, const Rows& rows,
                          Workspace& workspace) const {
  return Convert(*this, items, origin, rows, /*inward=*/true, workspace);
}

absl::Status Port::CopyOut(const Range& items, int64_t origin, const Rows& rows,
                           Workspace& workspace) const {
  return Convert(*this, items, origin, rows, /*inward=*/false, workspace);
}

}  // namespace lanewise::graph
