#include "server/weights/safetensors.h"
#include "tests/fuzz/fuzzing.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto tensors = lanewise::OpenSafetensors(lanewise::AsFile(data, size));
  if (!tensors.ok()) return 0;
  for (const lanewise::StoredTensor& stored : *tensors) {
    const auto tensor = stored.ReadNumbers();
    if (tensor.ok() && !tensor->view().Validate().ok()) std::abort();
  }
  return 0;
}
