// The discrete Fourier transform, of any length, for ONNX's DFT and STFT
// (kernels/graph/nodes/spectrum.cc).
//
// It works in f64. A voice takes the phase of bins that are nearly empty, and in f32 such a bin is
// often exactly zero, whose phase is NaN. Only exactly rounded operations are used, so every CPU
// gives the same bits.
#pragma once

#include <cstdint>
#include <vector>

namespace lanewise {

// Immutable, so thread-safe.
class Fourier {
 public:
  static constexpr int64_t kMaxLength = int64_t{1} << 20;
  // This many signals are transformed side by side, so that the compiler can vectorise the loops.
  static constexpr int kSignals = 4;

  // One complex sample of each of those signals.
  struct Point {
    double real[kSignals];
    double imaginary[kSignals];
  };

  // `length` is from 1 to kMaxLength. The inverse transform's result is not divided by `length`.
  Fourier(int64_t length, bool inverse);

  // The f32 multiply-adds that would take as long as one call of Transform.
  static int64_t WorkOf(int64_t length);

  // Transforms `points`. Both arrays have `length` elements, and both are overwritten. Returns the
  // one that holds the result.
  Point* Transform(Point* points, Point* spare) const;

 private:
  struct Root {
    double real;
    double imaginary;
  };

  void Butterflies(int64_t radix, int64_t done, const Point* from, Point* to) const;

  std::vector<int64_t> radices_;
  std::vector<Root> roots_;  // The roots of unity, once round the circle.
};

}  // namespace lanewise
