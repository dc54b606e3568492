// Attention's kernels, against the C library in double.
#include "kernels/ops/attention/kernel_table.h"
#include "kernels/ops/attention/rope.h"
#include "tests/support/guarded_array.h"
#include "tests/support/isa_test.h"
#include "tests/support/reference.h"

namespace lanewise {
namespace {

TEST(RopeTest, AnglesAreThoseOfTheDefinition) {
  const Llama3Scaling csm = {32, 0.001953125, 0.0078125, 16};
  for (const Rope& rope : {Rope{1}, Rope{1e6}, Rope{1e30}, Rope{5e5, csm}}) {
    const std::vector<double> frequencies = RopeFrequencies(rope, 128);
    for (int i = 0; i < 64; ++i) {
      double frequency = std::pow(rope.theta, -i / 64.0);
      const double wavelength = 2 * M_PI / frequency;
      if (rope.llama3 && wavelength > 8192) {
        frequency /= 32;
      } else if (rope.llama3 && wavelength > 2048) {
        const double share = (8192 / wavelength - 1) / 3;
        frequency = share * frequency + (1 - share) * frequency / 32;
      }
      for (const int p : {0, 1, 17, 255, 4096, 100'000}) {
        float turns[128];
        RopeTurns(frequencies, p, turns);
        ASSERT_NEAR(turns[i], std::cos(p * frequency), 6e-8) << rope.theta << " " << i;
        ASSERT_NEAR(turns[64 + i], std::sin(p * frequency), 6e-8);
      }
    }
  }
}

class AttentionTest : public IsaTest {
 protected:
  Random random_{50};
};
LANEWISE_TEST_ON_EVERY_ISA(AttentionTest);

TEST_P(AttentionTest, RotatePairsTheHalves) {
  for (const int64_t width : {2, 6, 32, 38, 128}) {
    const std::vector<float> given = random_.Gaussians(3 * width);
    const GuardedArray<float> turns(random_.Gaussians(width), Guard::kAfter);
    const GuardedArray<float> values(given, Guard::kAfter);
    AttentionKernelsFor(GetParam()).rotate(values.data(), 3, width, turns.data());
    for (int64_t at = 0, half = width / 2; at < 3 * width; ++at) {
      const float cosine = turns[at % half];
      const float sine = turns[half + at % half];
      const float other = at % width < half ? -given[at + half] : given[at - half];
      ASSERT_EQ(values[at], std::fma(given[at], cosine, other * sine)) << width << " " << at;
    }
  }
}

TEST_P(AttentionTest, AttendIsASoftmaxAverageWithTheScalarBits) {
  for (int round = 0; round < 40; ++round) {
    const int64_t heads = random_.Int(1, 4);
    const int64_t width = round == 0 ? 128 : 2 * random_.Int(1, 40);
    const int64_t positions = round == 1 ? kMaxWindow : random_.Int(1, 35);
    const int64_t slots = positions + random_.Int(0, 3);
    const int64_t first = random_.Int(0, static_cast<int>(slots) - 1);
    const auto row = [&](int64_t p) { return (first + p) % slots * width; };
    const float scale = round % 4 == 3 ? 30 : 0.3F;  // At 30, most softmax weights underflow.
    const Guard guard = round % 2 == 0 ? Guard::kAfter : Guard::kBefore;
    const GuardedArray<float> queries(random_.Gaussians(heads * width), guard);
    const GuardedArray<float> keys(random_.Gaussians(slots * width), guard);
    const GuardedArray<float> values(random_.Gaussians(slots * width), guard);
    const auto attend = [&](Isa isa) {
      const GuardedArray<float> out(heads * width, guard);
      AttentionKernelsFor(isa).attend({queries.data(), heads, width, keys.data(), values.data(),
                                       slots, first, positions, scale, out.data(), round % 3 == 0});
      return out.ToVector();
    };
    const std::vector<float> out = attend(GetParam());
    ASSERT_EQ(BitsOf(out), BitsOf(attend(Isa::kScalar)));
    for (int64_t head = 0; head < heads; ++head) {
      std::vector<double> scores(positions);
      for (int64_t at = 0; at < positions * width; ++at) {
        scores[at / width] +=
            double{scale} * queries[head * width + at % width] * keys[row(at / width) + at % width];
      }
      const double best = *std::max_element(scores.begin(), scores.end());
      double sum = 0;
      for (double& score : scores) sum += score = std::exp(score - best);
      for (int64_t k = 0; k < width; ++k) {
        double expected = 0;
        for (int64_t p = 0; p < positions; ++p) expected += scores[p] * values[row(p) + k];
        ASSERT_NEAR(out[head * width + k], expected / sum, 2e-5 * scale) << round;
      }
    }
  }
}

TEST_P(AttentionTest, AScoreThatOverflowsSpoilsTheResult) {
  const float query[2] = {1e30F, 0};
  const float keys[4] = {-1e30F, 0, 1, 0};
  const float values[4] = {1, 1, 2, 2};
  float out[2];
  AttentionKernelsFor(GetParam()).attend({query, 1, 2, keys, values, 2, 0, 2, 1, out});
  EXPECT_TRUE(std::isnan(out[0]));
}

}  // namespace
}  // namespace lanewise
