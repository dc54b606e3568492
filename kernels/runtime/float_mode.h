// Puts a thread in IEEE 754's default floating-point mode. Results are only the same bits in the
// same mode, and a host program may have changed it: PyTorch's set_flush_denormal does, and so does
// loading a library built with -ffast-math.
#pragma once

#include <cstdint>

namespace lanewise {

// While this object exists, its thread rounds to nearest and keeps subnormals.
class ScopedIeeeMode {
 public:
  ScopedIeeeMode() : saved_(Get()) {
    if ((saved_ & kModeBits) != 0) Set(saved_ & ~kModeBits);
  }
  ~ScopedIeeeMode() {
    if ((saved_ & kModeBits) != 0) Set(saved_);
  }
  ScopedIeeeMode(const ScopedIeeeMode&) = delete;
  ScopedIeeeMode& operator=(const ScopedIeeeMode&) = delete;

 private:
#if defined(__x86_64__)
  // The bits of MXCSR for flush to zero, rounding, denormals are zero.
  static constexpr uint32_t kModeBits = 0xE040;
  static uint32_t Get() { return __builtin_ia32_stmxcsr(); }
  static void Set(uint32_t mode) { __builtin_ia32_ldmxcsr(mode); }
#else
  // The bits of FPCR for alternative f16, flush to zero, rounding.
  static constexpr uint32_t kModeBits = 0x05C00000;
  static uint32_t Get() {
    uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return static_cast<uint32_t>(mode);
  }
  static void Set(uint32_t mode) {
    asm volatile("msr fpcr, %0" : : "r"(uint64_t{mode}) : "memory");
  }
#endif

  uint32_t saved_;
};

}  // namespace lanewise
