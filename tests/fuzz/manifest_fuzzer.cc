// Fuzzes the manifest parser, and then each op's options against fixed weights. Models are loaded
// as uploads, so a fuzzed path is never opened.
#include "server/models/load/manifest.h"
#include "server/models/store.h"
#include "tests/fuzz/fuzzing.h"

namespace lanewise {
namespace {

void CallOnce(const Model& model) {
  const TensorSpec& spec = model.description().inputs[0];
  Shape shape = spec.shape;
  std::replace(shape.begin(), shape.end(), -1, 7);
  if (ByteSize(spec.dtype, shape).value_or(kFuzzBytes) >= kFuzzBytes) return;
  Tensor x = Tensor::Zeros(spec.dtype, shape);
  std::fill(x.bytes.begin(), x.bytes.end(), 0x3F);
  RunAlone(model, {.inputs = {{"x", x.view()}}}, FuzzEngine()).IgnoreError();
}

void Fuzz(const File& text) {
  static const std::string weights = ReadSmallFile("weights.safetensors", kFuzzBytes).value();
  auto manifest = ReadManifest(text);
  if (!manifest.ok()) return;
  ModelStore store("", FuzzEngine(), kFuzzBytes);
  for (v1::ModelConfig& config : *manifest->mutable_models()) {
    config.clear_file();
    if (const auto model = store.Upload(config, File::InMemory(weights)); model.ok())
      CallOnce(**model);
  }
}

}  // namespace
}  // namespace lanewise

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  lanewise::Fuzz(*lanewise::AsFile(data, size));
  return 0;
}
