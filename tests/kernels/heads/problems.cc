#include "tests/kernels/heads/problems.h"

#include <algorithm>
#include <cmath>

namespace lanewise {

float ReferenceScore(const float* w, const float* x, int64_t width, float bias) {
  float lanes[16] = {};
  for (int64_t k = 0; k < width; ++k) lanes[k % 16] = std::fma(w[k], x[k], lanes[k % 16]);
  for (int half = 8; half > 0; half /= 2) {
    for (int i = 0; i < half; ++i) lanes[i] += lanes[i + half];
  }
  return lanes[0] + bias;
}

HeadWeights Problem::Store(DType dtype) {
  const Tensor tensor = RoundTo(dtype, weights, {shape.heads, shape.vocab, shape.width});
  for (float& w : weights) w = std::isnormal(w) ? w : 0;
  HeadWeights stored = HeadWeights::FromTensor(tensor.view()).value();
  std::copy(bias.begin(), bias.end(), stored.mutable_bias(0));
  return stored;
}

std::vector<float> Problem::Scores(int64_t head, const float* query) const {
  std::vector<float> scores;
  for (int64_t i = head * shape.vocab; i < (head + 1) * shape.vocab; ++i) {
    scores.push_back(ReferenceScore(&weights[i * shape.width], query, shape.width, bias[i]));
  }
  return scores;
}

Problem GaussianProblem(const HeadShape& shape, int64_t batch, Random& random) {
  return {"gaussian", shape, random.Gaussians(shape.heads * shape.vocab * shape.width),
          std::vector<float>(shape.heads * shape.vocab), random.Gaussians(batch * shape.width)};
}

std::vector<Problem> AwkwardProblems(const HeadShape& shape, int64_t batch, Random& random) {
  std::vector<Problem> problems;
  const int64_t width = shape.width;
  // Each edit gives the new value from the old one, its row or query, and its column.
  const auto add = [&](const char* name, const auto& edit_w, const auto& edit_x) -> Problem& {
    Problem& p = problems.emplace_back(GaussianProblem(shape, batch, random));
    p.name = name;
    for (int64_t i = 0; i < std::ssize(p.weights); ++i) {
      p.weights[i] = edit_w(p.weights[i], i / width, i % width);
    }
    for (int64_t i = 0; i < std::ssize(p.x); ++i) p.x[i] = edit_x(p.x[i], i / width, i % width);
    return p;
  };
  const auto same = [](float v, int64_t, int64_t) { return v; };
  const auto times = [](float by) { return [=](float v, int64_t, int64_t) { return v * by; }; };
  const auto any_size = [&](float v, int64_t, int64_t) {
    return std::ldexp(v, random.Int(-40, 13));
  };
  const std::vector<float> few = random.Gaussians(7 * width);
  const auto repeat = [&](float, int64_t i, int64_t k) { return few[i % 7 * width + k]; };

  add("gaussian", same, same);
  add("duplicate rows", repeat, same);
  add(
      "identical rows", [&](float, int64_t, int64_t k) { return few[k]; }, same);
  add(
      "near ties", [&](float v, int64_t i, int64_t k) { return repeat(v, i, k) * (1 + v * 1e-7F); },
      same);
  add(
      "a huge common row", [&](float v, int64_t, int64_t k) { return v * 1e-3F + 3000 * few[k]; },
      same);
  add("outlier features", same,
      [](float v, int64_t q, int64_t k) { return k % 61 == q ? v * 300 : v; });
  add(
      "outlier weights",
      [](float v, int64_t i, int64_t k) { return (i + k) % 97 == 0 ? v * 500 : v; }, same);
  add(
      "unequal rows", [](float v, int64_t i, int64_t) { return std::ldexp(v, i % 29 - 17); }, same);
  add(
      "unequal columns", [](float v, int64_t, int64_t k) { return std::ldexp(v, k % 23 - 11); },
      [](float v, int64_t, int64_t k) { return std::ldexp(v, 11 - k % 23); });
  add(
      "constant columns and zero rows",
      [](float v, int64_t i, int64_t k) { return k % 3 == 0   ? 5
                                                 : i % 4 == 0 ? 0
                                                              : v; }, same);
  add("full range", any_size, any_size);
  add(
      "small integers", [](float v, int64_t, int64_t) { return std::round(v); },
      [](float v, int64_t, int64_t) { return std::round(v); });
  add(
      "extreme codes", [](float, int64_t i, int64_t) { return i % 2 == 0 ? 1.0F : -1.0F; },
      [](float, int64_t q, int64_t) { return q % 2 == 0 ? 1.0F : -1.0F; });
  add(
      "all scores negative", [](float v, int64_t, int64_t) { return std::abs(v); },
      [](float v, int64_t, int64_t) { return -std::abs(v); });
  add("one-hot queries", same, [](float v, int64_t q, int64_t k) { return k == q ? v : 0; });
  add("zero queries", same, [](float v, int64_t q, int64_t) { return q % 2 == 0 ? 0 : v; });
  add("tiny weights", times(1e-37F), times(1e30F));
  add("subnormal queries", same, times(1e-41F));
  add("queries from tiny to huge", same, [](float v, int64_t q, int64_t) {
    constexpr int kExponents[] = {-41, 37, -75, 100, -120};
    return std::ldexp(v, kExponents[q % 5]);
  });
  add("bias", same, same).bias = random.Gaussians(shape.heads * shape.vocab, 10);
  for (float& bias : add("a bias that rounds scores together", same, same).bias) bias = 3e7;
  for (float& bias : add("a masking bias", same, same).bias) bias = random.Int(0, 1) * -1e30F;
  add("a bias beyond the screen", same, same).bias[1] = -3e38;
  return problems;
}

}  // namespace lanewise
