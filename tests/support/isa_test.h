// Runs a test suite once for each instruction set that the CPU, real or emulated, supports.
#pragma once

#include <string>

#include "kernels/isa/isa.h"
#include "tests/support/testing.h"

namespace lanewise {

using IsaTest = testing::TestWithParam<Isa>;

inline std::string IsaTestName(const testing::TestParamInfo<Isa>& info) {
  return IsaName(info.param);
}

#define LANEWISE_TEST_ON_EVERY_ISA(Suite) \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::ValuesIn(SupportedIsas()), IsaTestName)

}  // namespace lanewise
