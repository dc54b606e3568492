#include "kernels/ops/heads/request.h"

#include <numeric>

#include "kernels/base/floats.h"
#include "kernels/base/status_macros.h"

namespace lanewise {
namespace {

// The values of a list of ids, each below `limit`.
absl::StatusOr<std::vector<int32_t>> ReadIds(const TensorView& list, int64_t limit) {
  LANEWISE_RETURN_IF_ERROR(CheckIntegers(list));
  if (list.shape.size() > 1) {
    return Invalid("got shape ", ShapeString(list.shape), ", expected a list");
  }
  std::vector<int32_t> ids(list.elements());
  for (size_t i = 0; i < ids.size(); ++i) {
    const int64_t id = IntegerAt(list, static_cast<int64_t>(i));
    if (id < 0 || id >= limit)
      return Invalid("got ", id, " at [", i, "], expected 0 to ", limit - 1);
    ids[i] = static_cast<int32_t>(id);
  }
  return ids;
}

absl::Status CheckHidden(const TensorView& x, int64_t heads, int64_t width) {
  LANEWISE_RETURN_IF_ERROR(CheckFloats(x));
  const Shape& shape = x.shape;
  if ((shape.size() == 2 || (shape.size() == 3 && shape[1] == heads)) && shape.back() == width) {
    return absl::OkStatus();
  }
  return Invalid("got shape ", ShapeString(shape), ", expected [B, ", width, "] or [B, ", heads,
                 ", ", width, "]");
}

}  // namespace

absl::StatusOr<HeadsRequest> CheckHeadsInput(const HeadsInput& input, const HeadShape& shape) {
  HeadsRequest request;
  if (input.heads) {
    if (input.heads->elements() > HeadWeights::kMaxHeads) {
      return Invalid("heads: got ", input.heads->elements(), " entries, expected at most ",
                     HeadWeights::kMaxHeads);
    }
    LANEWISE_ASSIGN_OR_RETURN(request.heads,
                              InContext("heads", ReadIds(*input.heads, shape.heads)));
  } else {
    request.heads.resize(shape.heads);
    std::iota(request.heads.begin(), request.heads.end(), 0);
  }
  const auto heads = static_cast<int64_t>(request.heads.size());
  LANEWISE_RETURN_IF_ERROR(InContext("x", CheckHidden(input.x, heads, shape.width)));
  request.batch = input.x.shape[0];
  request.output_shape = {request.batch, heads};

  if (input.banned) {
    LANEWISE_ASSIGN_OR_RETURN(const std::vector<int32_t> listed,
                              InContext("banned", ReadIds(*input.banned, shape.vocab)));
    std::vector<bool> seen(shape.vocab);
    for (const int32_t id : listed) {
      if (!seen[id]) request.banned.push_back(id);
      seen[id] = true;
    }
  }
  const int64_t allowed = shape.vocab - static_cast<int64_t>(request.banned.size());
  if (allowed == 0)
    return Invalid("banned: lists all ", shape.vocab, " rows, so none can be picked");
  if (input.top_k) {
    request.top_k = *input.top_k;
    if (request.top_k < 1 || request.top_k > allowed) {
      return Invalid("top_k: got ", request.top_k, ", expected 1 to ", allowed,
                     allowed < shape.vocab ? ", the rows that are not banned" : "");
    }
    request.output_shape.push_back(request.top_k);
  }
  // An empty x can claim any batch size.
  LANEWISE_RETURN_IF_ERROR(
      InContext("index", ByteSize(DType::kI32, request.output_shape).status()));
  return request;
}

}  // namespace lanewise
