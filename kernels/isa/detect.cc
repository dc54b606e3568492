// Asks the CPU which instruction sets it can run. The test for a set must cover every compiler flag
// that cmake/Kernels.cmake gives that set.
#if defined(__aarch64__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#else
#include <cpuid.h>
#endif

#include "kernels/isa/isa.h"

namespace lanewise {
namespace {

#if defined(__x86_64__)

bool HasF16c() {
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  return __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
}

// __builtin_cpu_supports also checks that the operating system saves the wider registers.
std::vector<Isa> Detect() {
  __builtin_cpu_init();
  std::vector<Isa> isas = {Isa::kScalar};
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !HasF16c()) return isas;
  isas.push_back(Isa::kAvx2);
#if defined(LANEWISE_EMULATE_AVX512)
  isas.insert(isas.end(), {Isa::kAvx512, Isa::kAvx512Vnni});
#else
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
      !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl")) {
    return isas;
  }
  isas.push_back(Isa::kAvx512);
  if (__builtin_cpu_supports("avx512vnni")) isas.push_back(Isa::kAvx512Vnni);
#endif
  return isas;
}

#else

std::vector<Isa> Detect() {
  std::vector<Isa> isas = {Isa::kScalar, Isa::kNeon};
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) == 0) return isas;
  isas.push_back(Isa::kNeonDot);
  if ((getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0) isas.push_back(Isa::kNeonI8mm);
  return isas;
}

#endif

}  // namespace

const std::vector<Isa>& SupportedIsas() {
  static const auto* const isas = [] {
    auto* const found = new std::vector<Isa>(Detect());
#if defined(LANEWISE_NO_LATER_ISAS)
    while (found->size() > 2) found->pop_back();
#endif
    return found;
  }();
  return *isas;
}

}  // namespace lanewise
