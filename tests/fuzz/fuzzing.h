// What the fuzzers share. They run in the folder where fuzz.py put models.json and its weights.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "kernels/base/memory_meter.h"
#include "server/models/model.h"
#include "server/weights/file.h"

namespace lanewise {

// Small limits keep every run quick.
inline constexpr int64_t kFuzzBytes = 16 << 20;

inline const Engine& FuzzEngine() {
  static ThreadPool pool(1);
  static const Engine engine = {Isa::kScalar, pool, {kFuzzBytes / 16, kFuzzBytes, 1 << 22}};
  return engine;
}

inline std::shared_ptr<const File> AsFile(const uint8_t* data, size_t size) {
  return File::InMemory(std::string(reinterpret_cast<const char*>(data), size));
}

inline absl::Status RefuseIfLarge(int64_t bytes) {
  return bytes > kFuzzBytes ? absl::ResourceExhaustedError("too large") : absl::OkStatus();
}

}  // namespace lanewise
