#include "kernels/graph/parts.h"

#include <algorithm>

#include "kernels/base/status_macros.h"
#include "kernels/runtime/float_mode.h"

namespace lanewise::graph {

int64_t EndOfPart(int64_t given, int64_t length, int64_t width) {
  // The first part is about a fifth of a second of speech, and the largest about three seconds.
  constexpr int64_t kFirstValues = 4096;
  constexpr int64_t kMostValues = 65536;
  constexpr int64_t kGrowth = 4;
  const int64_t rows =
      CeilDiv(std::clamp(Bounded({kGrowth, given, width}), kFirstValues, kMostValues), width);
  // A short remainder is not worth a part of its own.
  return length - given < rows + rows / 2 ? length : given + rows;
}

Parts::Parts(Isa isa, Region region, int64_t batch, Progress whole, Shape shape)
    : isa_(isa),
      region_(std::move(region)),
      whole_(std::move(whole)),
      shape_(std::move(shape)),
      stream_(region_, batch, whole_) {}

absl::StatusOr<std::unique_ptr<Parts>> Parts::Of(Region region, int64_t batch,
                                                 std::vector<Import> imports, Shape shape,
                                                 Workspace& workspace) {
  std::vector<Size> sizes;
  sizes.reserve(imports.size());
  for (const Import& import : imports) sizes.push_back(import.size);
  LANEWISE_ASSIGN_OR_RETURN(Progress whole, region.ProgressAfter(sizes, /*ended=*/true));
  // A call that is too large is refused before its first part, just as it would be without parts.
  LANEWISE_RETURN_IF_ERROR(workspace.limits().Check(
      {.multiply_adds =
           CostOf({region, batch, Progress(whole.size()), whole}, workspace).multiply_adds}));
  std::unique_ptr<Parts> parts(
      new Parts(workspace.isa(), std::move(region), batch, std::move(whole), std::move(shape)));
  // The imports are copied out of the workspace. Otherwise each call in progress would keep a whole
  // slab of memory from the other calls.
  for (Import& import : imports) {
    LANEWISE_RETURN_IF_ERROR(workspace.Hold(import.bytes));
    const auto copy = std::make_shared<std::vector<float>>(
        reinterpret_cast<const float*>(import.data.get()),
        reinterpret_cast<const float*>(import.data.get() + import.bytes));
    import.data = {copy, reinterpret_cast<char*>(copy->data())};
    import.port.data = copy->data();
  }
  parts->imports_ = std::move(imports);
  return parts;
}

void Parts::Outlive(std::unique_ptr<Workspace> workspace) {
  constexpr int64_t kBytesForANode = 512;
  bytes_ = workspace->Retire() + std::ssize(region_.nodes()) * kBytesForANode;
  first_workspace_ = std::move(workspace);
}

absl::StatusOr<Tensor> Parts::Next(ThreadPool& pool, const Limits& limits) {
  const ScopedIeeeMode mode;
  Workspace workspace(isa_, pool, limits);
  const auto [length, width] = whole_[output()];
  Progress after = region_.ProgressFor(output(), EndOfPart(given().length, length, width), whole_);
  const bool last = after[output()].length == length;
  Stream::Draft draft;
  LANEWISE_ASSIGN_OR_RETURN(Chunk chunk, stream_.Next(std::move(after), last, workspace, draft));
  for (const Import& import : imports_) {
    Port& port = chunk.inputs.emplace_back(import.port);
    port.data = static_cast<float*>(port.data) + chunk.before[import.id].length * port.row_stride;
  }
  Shape shape = shape_;
  shape.back() = chunk.added(output()).length;
  LANEWISE_ASSIGN_OR_RETURN(const int64_t bytes, ByteSize(DType::kF32, shape));
  LANEWISE_RETURN_IF_ERROR(workspace.Plan({.output_bytes = bytes}));
  Tensor part = Tensor::Unfilled(DType::kF32, shape);
  chunk.outputs.push_back({output(), Port::Of(DType::kF32, part.bytes.data(), chunk.added(output()),
                                              /*channels_first=*/true)});
  LANEWISE_RETURN_IF_ERROR(Run(chunk, workspace));
  stream_.Keep(std::move(draft));
  return part;
}

}  // namespace lanewise::graph
