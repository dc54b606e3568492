// Implements Device on OpenCL 1.2. programs.cl has its kernels, and queue.h starts them.
#pragma once

#include <CL/opencl.hpp>
#include <memory>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "kernels/device/device.h"

namespace lanewise {

absl::StatusOr<std::unique_ptr<Device>> StartDevice(const cl::Device& device);

inline bool HasF64(const cl::Device& device) {
  return device.getInfo<CL_DEVICE_EXTENSIONS>().find("cl_khr_fp64") != std::string::npos;
}

// Runs `body`, and turns the exceptions that OpenCL's C++ bindings and Queue throw into a status.
// No exception leaves the back end.
template <typename Body>
auto CatchingClErrors(const Body& body) -> decltype(body()) {
  try {
    return body();
  } catch (const cl::BuildError& error) {
    const auto logs = error.getBuildLog();
    return absl::InternalError(absl::StrCat("OpenCL: a program does not compile: ",
                                            logs.empty() ? "" : logs[0].second.substr(0, 2000)));
  } catch (const cl::Error& error) {
    const cl_int code = error.err();
    const bool full = code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_HOST_MEMORY ||
                      code == CL_OUT_OF_RESOURCES || code == CL_INVALID_BUFFER_SIZE;
    return absl::Status(
        full ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kInternal,
        absl::StrCat("OpenCL: ", error.what(), " failed with error ", code,
                     full ? ": the device is out of memory or other resources" : ""));
  }
}

}  // namespace lanewise
