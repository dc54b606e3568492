// npy files, and npz archives of them.
#include "server/weights/checkpoint.h"
#include "tests/fuzz/fuzzing.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const lanewise::ScopedMemoryMeter meter(lanewise::RefuseIfLarge);
  const auto checkpoint = lanewise::Checkpoint::Of("input", lanewise::AsFile(data, size));
  if (!checkpoint.ok()) return 0;
  for (const char* name : {"w", "w*"}) {
    for (const auto& stored :
         checkpoint->Find(name).value_or(std::vector<lanewise::StoredTensor>())) {
      const auto tensor = stored.ReadNumbers();
      if (tensor.ok() && !tensor->view().Validate().ok()) std::abort();
    }
  }
  return 0;
}
