#include "kernels/base/aligned_buffer.h"
#include "kernels/base/floats.h"
#include "kernels/base/quote.h"
#include "kernels/base/tensor.h"
#include "tests/support/reference.h"
#include "tests/support/testing.h"

namespace lanewise {
namespace {

TEST(HalfTest, WidensEveryValueExactly) {
  for (int i = 0; i < 65536; ++i) {
    const auto bits = static_cast<uint16_t>(i);
    for (const DType dtype : {DType::kF16, DType::kBF16}) {
      float value = 0;
      WidenToF32(dtype, &bits, 1, &value);
      const bool finite = (bits & 0x7FFF) < (dtype == DType::kF16 ? 0x7C00 : 0x7F80);
      ASSERT_EQ(std::isfinite(value), finite);
      ASSERT_EQ(FindNonFinite(dtype, &bits, 1).has_value(), !finite);
      ASSERT_TRUE(!finite || value == Decode16(dtype, bits)) << i;
    }
  }
  EXPECT_EQ(Widen(BF16{0x3F80}), 1);
  EXPECT_EQ(Widen(BF16{0xC020}), -2.5);
  EXPECT_EQ(Widen(BF16{0x4780}), 65536);
}

TEST(FloatsTest, FindsANonFiniteValueAnywhere) {
  std::vector<float> values(2100, 3e38F);
  EXPECT_EQ(FindNonFinite(DType::kF32, values.data(), 2100), std::nullopt);
  for (int at = 2099; at >= 0; --at) {
    values[at] = NAN;
    ASSERT_EQ(FindNonFinite(DType::kF32, values.data(), 2100), at);
  }
}

TEST(FloatsTest, NarrowsF64AndReportsOverflow) {
  std::vector<double> values = {0.5, 1.5};
  const TensorView view = TensorView::Of<double>(values, {1, 2});
  EXPECT_THAT(NarrowToF32(view).value().values<float>(), testing::ElementsAre(0.5, 1.5));
  values[1] = 1e300;
  EXPECT_INVALID(NarrowToF32(view), "1e+300 at [0, 1] overflows f32");
}

TEST(TensorTest, SizesCannotOverflow) {
  constexpr int64_t kHuge = int64_t{1} << 32;
  EXPECT_INVALID(ByteSize(DType::kF32, {kHuge, kHuge}), "overflows");
  EXPECT_INVALID(ByteSize(DType::kF32, {0, kHuge, kHuge}), "overflows");
  EXPECT_INVALID(ByteSize(DType::kF32, {-1, 4}), "negative");
  EXPECT_INVALID(ByteSize(DType::kF32, Shape(9, 1)), "9 axes");
  EXPECT_INVALID((TensorView{DType::kF32, {65536, 16384}, ""}.Validate()),
                 "got 0 bytes, expected 4294967296");
  EXPECT_EQ(ByteSize(DType::kF16, {}).value(), 2);
  EXPECT_EQ(ByteSize(DType::kF16, {2, 0}).value(), 0);
  EXPECT_EQ(SaturatingProduct({kHuge, kHuge, 3}), INT64_MAX);
  EXPECT_EQ(SaturatingProduct({kHuge, kHuge, 0}), 0);
}

TEST(AlignedBufferTest, IsAlignedAndZeroed) {
  for (const int64_t size : {1, 1000, 200'001, 5'000'001}) {
    const AlignedBuffer buffer = AlignedBuffer::Allocate(size).value();
    const char* bytes = buffer.as<char>();
    EXPECT_EQ(reinterpret_cast<uintptr_t>(bytes) % kCacheLine, 0);
    EXPECT_EQ(std::count(bytes, bytes + size, 0), size);
  }
  EXPECT_EXHAUSTED(AlignedBuffer::Allocate(INT64_MAX), "cannot allocate");
}

TEST(QuoteTest, KeepsCallersTextShortAndOnOneLine) {
  EXPECT_EQ(Quote("a\n\"\x1b"), R"("a\n\"\x1b")");
  EXPECT_LT(Quote(std::string(100000, '\n')).size(), 300);
  EXPECT_EQ(QuoteIfOdd("top_k"), "top_k");
  EXPECT_EQ(QuoteIfOdd("a b"), "\"a b\"");
}

}  // namespace
}  // namespace lanewise
