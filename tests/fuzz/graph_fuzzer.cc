// ONNX files: reading one, building its graph, and running that.
#include "kernels/graph/graph.h"
#include "server/models/onnx/read.h"
#include "tests/fuzz/fuzzing.h"

namespace lanewise {
namespace {

void Fuzz(const std::shared_ptr<const File>& file) {
  const ScopedMemoryMeter meter(RefuseIfLarge);
  auto spec = ReadOnnx({file});
  if (!spec.ok()) return;
  const auto built = graph::Graph::Build(*std::move(spec));
  if (!built.ok()) return;
  std::vector<Tensor> tensors;
  for (const graph::ValueSpec& input : built->inputs()) {
    Shape shape;
    for (const auto& axis : input.shape.value_or(std::vector<graph::ValueSpec::Dimension>(3)))
      shape.push_back(axis.size < 0 ? 2 : axis.size);
    const DType dtype = input.dtype.value();
    if (ByteSize(dtype, shape).value_or(kFuzzBytes) >= kFuzzBytes / 16) return;
    Tensor& tensor = tensors.emplace_back(Tensor::Zeros(dtype, shape));
    // Every f32 element is set to 2, and every other element gets a low byte of 1.
    for (size_t at = 0; at < tensor.bytes.size(); at += DTypeSize(dtype))
      dtype == DType::kF32 ? tensor.bytes[at + 3] = 0x40 : tensor.bytes[at] = 1;
  }
  std::vector<TensorView> inputs(tensors.size());
  std::transform(tensors.begin(), tensors.end(), inputs.begin(), std::mem_fn(&Tensor::view));
  built->Run(inputs, 0, FuzzEngine().pool, FuzzEngine().limits).IgnoreError();
}

}  // namespace
}  // namespace lanewise

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  lanewise::Fuzz(lanewise::AsFile(data, size));
  return 0;
}
