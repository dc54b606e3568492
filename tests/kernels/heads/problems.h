// Head-argmax problems, from plain to awkward, and their answers by definition.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kernels/ops/heads/head_weights.h"
#include "tests/support/reference.h"

namespace lanewise {

// Computes a score in the order that docs/heads.md defines: 16 chains of fused multiply-adds, added
// in a fixed tree, and then the bias.
float ReferenceScore(const float* w, const float* x, int64_t width, float bias);

struct Problem {
  std::string name;
  HeadShape shape;
  std::vector<float> weights;  // [heads][vocab][width]
  std::vector<float> bias;     // [heads][vocab]
  std::vector<float> x;        // [batch][width]

  int64_t batch() const { return std::ssize(x) / shape.width; }
  float* row(int64_t head, int64_t i) { return &weights[(head * shape.vocab + i) * shape.width]; }

  // Returns the weights stored as `dtype`. It rounds this problem's own copy too, so that the
  // reference scores use the same values.
  HeadWeights Store(DType dtype);

  std::vector<float> Scores(int64_t head, const float* query) const;
};

Problem GaussianProblem(const HeadShape& shape, int64_t batch, Random& random);

// One problem for each way that a screen could go wrong.
std::vector<Problem> AwkwardProblems(const HeadShape& shape, int64_t batch, Random& random);

}  // namespace lanewise
