// Lists and opens OpenCL devices, for use through kernels/device/device.h. In a build without
// OpenCL, both functions return an error that says so.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "kernels/device/device.h"

namespace lanewise {

struct OpenClDeviceInfo {
  std::string type;  // "gpu", "cpu", "accelerator" or "other".
  std::string name;
  std::string platform;
  std::string version;
  int64_t memory_bytes;
  bool has_f64;
};

// Empty on a machine with no driver.
absl::StatusOr<std::vector<OpenClDeviceInfo>> ListOpenClDevices();

// `choice` is a type, a position in ListOpenClDevices, or "auto": the first GPU, or else the first
// device. This compiles every program, which may take a minute unless the driver has them cached.
absl::StatusOr<std::unique_ptr<Device>> OpenOpenClDevice(absl::string_view choice);

}  // namespace lanewise
