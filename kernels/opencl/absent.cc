// Stands in for opencl.cc in a build without OpenCL. Both functions return an error that says so.
#include "kernels/opencl/opencl.h"

namespace lanewise {

absl::StatusOr<std::vector<OpenClDeviceInfo>> ListOpenClDevices() {
  return absl::FailedPreconditionError(
      "this build has no OpenCL back end; build with -DLANEWISE_OPENCL=ON");
}

absl::StatusOr<std::unique_ptr<Device>> OpenOpenClDevice(absl::string_view /*choice*/) {
  return ListOpenClDevices().status();
}

}  // namespace lanewise
