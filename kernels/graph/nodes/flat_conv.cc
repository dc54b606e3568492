#include "kernels/graph/nodes/flat_conv.h"

#include "kernels/graph/nodes/compose.h"
#include "kernels/graph/nodes/strided.h"

namespace lanewise::graph {
namespace {

// Runs a 1-D convolution on an input of four axes, of which `across` is the idle one. Each line
// along that axis becomes an item of a larger batch.
absl::StatusOr<Value> ConvolvedByLines(const OperatorCall& call, const Operator& flat, int across) {
  Value x = call.in(0);
  const Shape given = x.shape;
  const int64_t lines = given[across];
  if (lines != 1) {
    LANEWISE_RETURN_IF_ERROR(call.deferred.MakePlain(x));
    LANEWISE_ASSIGN_OR_RETURN(x, Permuted(x, {0, across, 1, 5 - across}, call.workspace));
  }
  LANEWISE_ASSIGN_OR_RETURN(x, Reshaped(call, x, {given[0] * lines, given[1], given[5 - across]}));
  LANEWISE_ASSIGN_OR_RETURN(Value y, Applied(call, flat, {&x}));
  Shape shape = {given[0], y.shape[1], y.shape[2]};
  shape.insert(shape.begin() + (lines == 1 ? across : 1), lines);
  LANEWISE_ASSIGN_OR_RETURN(y, Reshaped(call, y, shape));
  if (lines == 1) return y;
  LANEWISE_RETURN_IF_ERROR(call.deferred.MakePlain(y));
  return across == 2 ? Permuted(y, {0, 2, 1, 3}, call.workspace)
                     : Permuted(y, {0, 2, 3, 1}, call.workspace);
}

}  // namespace

std::optional<OneAxis> OneAxis::Of(Setup& setup, const Value* weight, bool transposed) {
  using List = std::vector<int64_t>;
  const auto declared = setup.Get<List>("kernel_shape");
  const int64_t count = weight != nullptr ? weight->rank() - 2
                        : declared        ? std::ssize(*declared)
                                          : 1;
  bool fits = count == 1 || count == 2;
  const auto list = [&](const char* name, int64_t each, int64_t usual) {
    const size_t size = each * (fits ? count : 0);
    List values = setup.Get<List>(name).value_or(List(size, usual));
    fits = fits && values.size() == size;
    return values;
  };
  const List taps = list("kernel_shape", 1, -1);
  const List strides = list("strides", 1, 1);
  const List dilations = list("dilations", 1, 1);
  const List pads = list("pads", 2, 0);
  const List extra = transposed ? list("output_padding", 1, 0) : List(2, 0);
  // Exporters write output_shape with or without the batch and the channels.
  const List lengths = transposed ? setup.Get<List>("output_shape").value_or(List()) : List();
  const auto idle = [&](int axis) {
    return (weight != nullptr ? weight->shape[2 + axis] : taps[axis]) == 1 &&
           (taps[axis] == 1 || taps[axis] == -1) && strides[axis] == 1 && pads[axis] == 0 &&
           pads[2 + axis] == 0 && extra[axis] == 0 && lengths.empty();
  };
  if (!fits || (count == 2 && !idle(0) && !idle(1))) {
    setup.Lack("other than one spatial axis");
    return std::nullopt;
  }
  const int along = count == 2 && idle(0) ? 1 : 0;
  return OneAxis{.count = static_cast<int>(count),
                 .along = along,
                 .taps = taps[along],
                 .stride = strides[along],
                 .dilation = dilations[along],
                 .pad_start = pads[along],
                 .pad_end = pads[count + along],
                 .output_padding = extra[along],
                 .output_length = lengths.empty() ? std::nullopt : std::optional(lengths.back()),
                 .pointwise = count == 2 && idle(0) && idle(1)};
}

Operator OneAxis::Around(Operator flat) const {
  if (count == 1) return flat;
  Operator op = flat;
  op.defer = [own = *this,
              flat = std::move(flat)](const OperatorCall& call) -> absl::StatusOr<bool> {
    const Shape& x = call.in(0).shape;
    if (x.size() != 4) return Invalid("got shape ", ShapeString(x), ", expected [N, C, H, W]");
    return SetOutput(call,
                     ConvolvedByLines(call, flat, own.pointwise && x[3] == 1 ? 3 : 3 - own.along));
  };
  return op;
}

}  // namespace lanewise::graph
