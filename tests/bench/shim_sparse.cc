// The sparse product, in process. A call allocates and frees its output, as the peers do, and
// copies it out only if `y` is given.
#include <string_view>

#include "kernels/ops/sparse/sparse.h"
#include "tests/bench/shim.h"

namespace lanewise {
namespace {

struct Layer {
  Sparse sparse;
  ThreadPool& pool;
};

}  // namespace

extern "C" {

// `rule` is f64: the scale and zero point of x, and then of y. `kernel` is auto, sparse or dense.
Layer* OpenSparse(Bench* bench, const Array* weight, const Array* scales, const Array* rule,
                  const char* kernel, int64_t transposed) {
  const auto* values = reinterpret_cast<const double*>(rule->data);
  SparseOptions options = {.isa = bench->isa,
                           .transposed = transposed != 0,
                           .quantization = {values[0], static_cast<int>(values[1]), values[2],
                                            static_cast<int>(values[3])}};
  const std::string_view name = kernel;
  if (name != "auto")
    options.kernel = name == "dense" ? SparseKernel::kDense : SparseKernel::kSparse;
  return new Layer{
      OrDie(Sparse::Pack({.weight = weight->view(), .scale = scales->view()}, options)),
      bench->pool};
}
void CloseSparse(Layer* layer) { delete layer; }

int64_t SparseBytes(const Layer* layer) { return layer->sparse.packed().bytes(); }

void RunSparse(const Layer* layer, const Array* x, const Array* y) {
  const Tensor output = OrDie(layer->sparse.Apply({x->view()}, layer->pool));
  if (y != nullptr) y->Fill(output);
}

}  // extern "C"

}  // namespace lanewise
