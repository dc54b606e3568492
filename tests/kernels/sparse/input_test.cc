// The forms that sparse weights come in, and what is refused.
#include <cmath>

#include "kernels/ops/sparse/sparse.h"
#include "tests/support/testing.h"

namespace lanewise {
namespace {

using testing::ElementsAre;

class SparseInputTest : public testing::Test {
 protected:
  // Packs the weights and reads them back, transposed, by multiplying them with the identity.
  template <typename T>
  std::vector<T> Unpacked(const SparseWeights& weights, const Quantization& quantization = {}) {
    const Sparse sparse = Sparse::Pack(weights).value();
    const int64_t k = sparse.packed().inputs;
    std::vector<uint8_t> identity(k * k);
    for (int64_t i = 0; i < k; ++i) identity[i * k + i] = 1;
    const Tensor y =
        sparse
            .Apply({.x = TensorView::Of<uint8_t>(identity, {k, k}), .quantization = quantization},
                   pool_)
            .value();
    return {y.values<T>().begin(), y.values<T>().end()};
  }

  SparseWeights Compressed(const Shape& shape, int64_t rows, int64_t columns) const {
    return {
        TensorView::Of<int8_t>(values_, shape),
        CompressedIndex{TensorView::Of<int32_t>(indices_, {std::ssize(indices_)}),
                        TensorView::Of<int64_t>(indptr_, {std::ssize(indptr_)}), rows, columns}};
  }

  absl::StatusOr<Tensor> Apply(const Quantization& quantization,
                               std::optional<DType> dtype = std::nullopt) {
    return Sparse::Pack({.weight = weight_, .scale = one_})
        .value()
        .Apply({x_, std::nullopt, quantization, dtype}, pool_);
  }

  ThreadPool pool_{1};
  std::vector<int8_t> values_ = {1, 2, 3, 4};
  std::vector<int32_t> indices_;
  std::vector<int64_t> indptr_;
  const TensorView weight_ = TensorView::Of<int8_t>(values_, {2, 2});
  const std::vector<float> ones_ = {1, 1};
  const TensorView one_ = TensorView::Of<float>({ones_.data(), 1}, {1});
  const TensorView x_ = {DType::kU8, {1, 2}, "ab"};
};

TEST_F(SparseInputTest, ReadsBlocksOfAnyShapeUnsortedAndWithDuplicates) {
  indices_ = {1};
  indptr_ = {0, 1};
  EXPECT_THAT(Unpacked<int32_t>(Compressed({1, 2, 2}, 2, 4)), ElementsAre(0, 0, 0, 0, 1, 3, 2, 4));
  EXPECT_THAT(Unpacked<int32_t>(Compressed({1, 1, 4}, 1, 8)), ElementsAre(0, 0, 0, 0, 1, 2, 3, 4));
  indices_ = {4, 0, 4, 1};
  indptr_ = {0, 0, 4};
  EXPECT_THAT(Unpacked<int32_t>(Compressed({4}, 2, 5)), ElementsAre(0, 2, 0, 4, 0, 0, 0, 0, 0, 4));
  values_[0] = 125;
  EXPECT_INVALID(Sparse::Pack(Compressed({4}, 2, 5)), "duplicates at [1, 4] add up to 128");
}

TEST_F(SparseInputTest, RefusesABadIndex) {
  const auto pack = [&](const std::vector<int32_t>& indices, const std::vector<int64_t>& indptr) {
    indices_ = indices;
    indptr_ = indptr;
    return Sparse::Pack(Compressed({2, 1, 2}, 3, 4));
  };
  EXPECT_TRUE(pack({1, 0}, {0, 1, 1, 2}).ok());
  EXPECT_INVALID(pack({1, 2}, {0, 1, 1, 2}), "indices: got 2 at [1], expected 0 to 1");
  EXPECT_INVALID(pack({-1, 0}, {0, 1, 1, 2}), "indices: got -1 at [0]");
  EXPECT_INVALID(pack({1}, {0, 1, 1, 2}), "indices: got shape [1], expected [2]");
  EXPECT_INVALID(pack({1, 0}, {0, 1, 2}), "indptr: got shape [3], expected [4]");
  EXPECT_INVALID(pack({1, 0}, {1, 1, 1, 2}), "indptr: got 1 at [0]");
  EXPECT_INVALID(pack({1, 0}, {0, 2, 1, 2}), "indptr: got 1 at [2]");
  EXPECT_INVALID(pack({1, 0}, {0, 3, 3, 2}), "indptr: got 3 at [1]");
  EXPECT_INVALID(pack({1, 0}, {0, 1, 1, 1}), "indptr: got 1 at [3]");
  EXPECT_INVALID(Sparse::Pack(Compressed({2, 1, 2}, 3, 5)), "C divides 5");
  EXPECT_INVALID(Sparse::Pack(Compressed({2, 1, 2}, 0, 4)), "shape: got shape [0, 4]");
}

TEST_F(SparseInputTest, QuantisesFloatWeights) {
  const std::vector<float> w = {254, -3.1F, 0, 0, 63.5F, 1.1F};
  SparseWeights weights = {TensorView::Of<float>(w, {3, 2, 1})};
  EXPECT_THAT(Unpacked<int32_t>(weights), ElementsAre(127, 0, 127, -2, 0, 2));
  EXPECT_THAT(Unpacked<float>(weights, {1}), ElementsAre(254, 0, 63.5, -4, 0, 1));
  weights.per_tensor = true;
  EXPECT_THAT(Unpacked<float>(weights, {1}), ElementsAre(254, 0, 64, -4, 0, 2));
  weights.scale = one_;
  EXPECT_INVALID(Sparse::Pack(weights), "weight_scale: is for int8 weights");
}

TEST_F(SparseInputTest, RefusesBadWeights) {
  const std::vector<int8_t> lowest(65794, -128);
  EXPECT_INVALID(Sparse::Pack({TensorView::Of<int8_t>(lowest, {1, 65794})}),
                 "row 0 could reach -2147516160, which overflows int32");
  EXPECT_INVALID(Sparse::Pack({x_}), "weight: got uint8, expected int8");
  EXPECT_INVALID(Sparse::Pack({TensorView::Of<int8_t>(values_, {4})}), "expected [M, K]");
  EXPECT_INVALID(Sparse::Pack({TensorView::Of<int8_t>({}, {0, 4})}), "got shape [0, 4]");
  EXPECT_INVALID(Sparse::Pack({TensorView::Of<float>({1, NAN}, {1, 2})}), "NaN at [0, 1]");
  for (const float bad : {0.0F, -1.0F, NAN, INFINITY}) {
    EXPECT_INVALID(Sparse::Pack({.weight = weight_, .scale = TensorView::Of<float>({1, bad}, {2})}),
                   "weight_scale: got");
  }
  EXPECT_INVALID(Sparse::Pack({.weight = weight_, .bias = one_}),
                 "bias: got shape [1], expected [2]");
  EXPECT_INVALID(Sparse::Pack({weight_}, {.quantization = {1, 0, 1}}), "weight_scale: missing");
}

TEST_F(SparseInputTest, RefusesBadScalesByName) {
  for (const double bad : {0.0, -1.0, 1e-50, 1e50, double{NAN}, double{INFINITY}}) {
    EXPECT_INVALID(Apply({bad}), "x_scale: got");
    EXPECT_INVALID(Apply({1, 0, bad}), "y_scale: got");
  }
  EXPECT_INVALID(Apply({1, 256}), "x_zero_point: got 256, expected 0 to 255");
  EXPECT_INVALID(Apply({1, 0, 1, -1}), "y_zero_point: got -1");
  EXPECT_INVALID(Apply({1e30, 0, 1e-30}), "leaves the range of f32");
  EXPECT_INVALID(Apply({.y_scale = 1}), "x_scale: missing");
  EXPECT_INVALID(Apply({.x_zero_point = 1}), "for the raw sums, set output_dtype to int32");
  EXPECT_INVALID(Apply({.x_scale = 1, .y_zero_point = 1}), "y_scale: missing");
  EXPECT_INVALID(Apply({1}, DType::kU8), "y_scale: missing");
  EXPECT_INVALID(Apply({1}, DType::kF16), "output_dtype: got f16");
}

TEST_F(SparseInputTest, RefusesBadCallsAndTakesEmptyOnes) {
  const Sparse sparse = Sparse::Pack({.weight = weight_, .scale = one_}).value();
  EXPECT_INVALID(sparse.Apply({{DType::kU8, {2, 1}, "ab"}}, pool_),
                 "x: got shape [2, 1], expected [..., 2]");
  EXPECT_INVALID(sparse.Apply({weight_}, pool_), "x: got int8, expected uint8");
  EXPECT_INVALID(sparse.Apply({TensorView::Of<float>(ones_, {2})}, pool_), "x_scale: missing");
  EXPECT_INVALID(sparse.Apply({TensorView::Of<float>({1, NAN}, {2}), std::nullopt, {1}}, pool_),
                 "x: got NaN at [1]");
  EXPECT_INVALID(sparse.Apply({x_, x_}, pool_), "sums: got uint8 [1, 2], expected int32 [1, 2]");
  EXPECT_EXHAUSTED(sparse.Apply({x_}, pool_, {.output_bytes = 7}), "8 bytes of output");
  EXPECT_EQ(sparse.Apply({{DType::kU8, {0, 2}, ""}}, pool_).value().shape, Shape({0, 2}));
}

}  // namespace
}  // namespace lanewise
