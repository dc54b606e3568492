// FBGEMM's sparse kernel, from PyTorch's library. sparse_peers.py compiles this, since only the
// benchmark has those headers.
#include <cstdint>
#include <cstring>
#include <memory>
#include <vector>

#include "fbgemm/FbgemmSparse.h"

struct Layer {
  std::unique_ptr<fbgemm::BCSRMatrix<>> weight;
  int batch;
  std::vector<float> scales;
  std::vector<int32_t> weight_zero_points;
  std::vector<int32_t> sums;
  int x_zero_point;
  float y_scale;
  int y_zero_point;
};

extern "C" {

// `scales` are the products of x's scale and each row's.
Layer* OpenLayer(const int8_t* weight, int outputs, int inputs, int batch, const float* scales,
                 int x_zero_point, float y_scale, int y_zero_point) {
  return new Layer{fbgemm::fbgemmDenseToBCSR(outputs, inputs, weight),
                   batch,
                   {scales, scales + outputs},
                   std::vector<int32_t>(outputs),
                   std::vector<int32_t>((outputs + 1) * (batch + 64)),
                   x_zero_point,
                   y_scale,
                   y_zero_point};
}
void CloseLayer(Layer* layer) { delete layer; }

// x is [K, N]. This allocates its output on each call, as Lanewise does, and copies it out only if
// `y` is given.
void RunLayer(Layer* layer, const uint8_t* x, uint8_t* y) {
  const size_t size = layer->scales.size() * layer->batch;
  const auto output = std::make_unique_for_overwrite<uint8_t[]>(size + 64);
  fbgemm::trRequantizationParams_t rule = {layer->x_zero_point,
                                           layer->weight_zero_points.data(),
                                           layer->y_zero_point,
                                           layer->y_scale,
                                           layer->weight->row_offsets.data(),
                                           nullptr,
                                           nullptr,
                                           layer->scales.data()};
  fbgemm::fbgemmSparseDenseInt8MM<false, fbgemm::QuantizationGranularity::OUT_CHANNEL>(
      layer->batch, layer->weight, x, layer->batch, layer->sums.data(), output.get(), layer->batch,
      rule);
  if (y != nullptr) std::memcpy(y, output.get(), size);
}

}  // extern "C"
