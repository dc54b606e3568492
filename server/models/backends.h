// Where models run: "cpu" or "opencl".
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "kernels/device/device.h"

namespace lanewise {

inline const char* BackendName(bool on_device) { return on_device ? "opencl" : "cpu"; }

// The server's one OpenCL device, opened when it is first wanted. Thread-safe.
class DeviceSource {
 public:
  // `choice` is as for OpenOpenClDevice.
  explicit DeviceSource(std::string choice) : choice_(std::move(choice)) {}

  absl::StatusOr<Device*> Open();
  // The device, or null if nothing has opened it yet.
  const Device* opened();

 private:
  const std::string choice_;
  std::mutex mutex_;
  std::unique_ptr<Device> device_;
};

// Returns the device of the back end called `name`. That is null for "cpu", and also when `source`
// is null.
absl::StatusOr<Device*> DeviceFor(const std::string& name, DeviceSource* source);

}  // namespace lanewise
