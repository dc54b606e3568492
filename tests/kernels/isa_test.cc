#include "kernels/isa/isa.h"

#include <unistd.h>

#include <cstdlib>

#include "tests/support/testing.h"

namespace lanewise {
namespace {

// Each emulated run names the instruction set that it is meant to cover, so that it cannot pass by
// falling back to an older one.
TEST(IsaTest, FindsTheExpectedSets) {
  EXPECT_EQ(SupportedIsas().front(), Isa::kScalar);
  if (const char* expected = std::getenv("LANEWISE_EXPECTED_ISA")) {
    EXPECT_STREQ(IsaName(BestIsa()), expected);
  }
}

TEST(IsaTest, HasTheExpectedPages) {
  const char* emulated = std::getenv("QEMU_PAGESIZE");
  if (emulated == nullptr) GTEST_SKIP() << "qemu was not asked for a page size";
  EXPECT_EQ(sysconf(_SC_PAGESIZE) % std::stol(emulated), 0);
}

TEST(IsaTest, ChoosesByName) {
  EXPECT_EQ(ChooseIsa("auto").value(), BestIsa());
  for (const Isa isa : SupportedIsas()) EXPECT_EQ(ChooseIsa(IsaName(isa)).value(), isa);
  EXPECT_INVALID(ChooseIsa("sse9"), "unknown instruction set \"sse9\"; this CPU supports scalar");
  const char* foreign = BestIsa() >= Isa::kNeon ? "avx2" : "neon";
  EXPECT_TRUE(
      Fails(ChooseIsa(foreign), absl::StatusCode::kFailedPrecondition, "this CPU cannot run"));
}

}  // namespace
}  // namespace lanewise
