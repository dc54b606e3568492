// The fast schemes' transforms, as straight-line code over vectors of channels. packing.cc has the
// matching transforms of the weights, and must keep the same order of planes.
//
// Forward reads row(i) and calls put(plane, value). There are as many planes as rows. Backward
// reads plane(i) and calls put(row, value) for every row that any number of taps could give. It
// leaves out kLastOutputPlane, which belongs to the tile's last output alone, and which the caller
// adds there.
#pragma once

#include "kernels/ops/conv/kernel_table.h"
#include "kernels/simd/simd.h"

namespace lanewise::simd {
namespace {

LANEWISE_INLINE F32 Times(float factor, F32 a, F32 plus) { return MulAdd(Splat(factor), a, plus); }

struct Winograd {
  static constexpr int kRows = 8;
  static constexpr int kLastOutputPlane = 7;

  template <typename Row, typename Put>
  static LANEWISE_INLINE void Forward(const Row& row, const Put& put) {
    F32 x[kRows];
    Unroll<kRows>([&](auto i) { x[i] = row(i); });
    const auto put_pair = [&](int plane, F32 even, F32 odd, float factor) {
      put(plane, Times(factor, odd, even));
      put(plane + 1, Times(-factor, odd, even));
    };
    put(0, Times(5.25F, Sub(x[4], x[2]), Sub(x[0], x[6])));
    put_pair(1, Times(-4.25F, x[4], Add(x[2], x[6])), Times(-4.25F, x[3], Add(x[1], x[5])), 1);
    put_pair(3, Times(-1.25F, x[4], Times(0.25F, x[2], x[6])),
             Times(-1.25F, x[3], Times(0.25F, x[1], x[5])), 2);
    put_pair(5, Times(-5.0F, x[4], Times(4.0F, x[2], x[6])),
             Times(-5.0F, x[3], Times(4.0F, x[1], x[5])), 0.5F);
    put(7, Times(5.25F, Sub(x[3], x[5]), Sub(x[7], x[1])));
  }

  template <typename Plane, typename Put>
  static LANEWISE_INLINE void Backward(const Plane& plane, const Put& put) {
    // Even powers take the sum of each pair of opposite points, and odd powers their difference.
    F32 pairs[2][3];
    Unroll<3>([&](auto i) {
      const F32 positive = plane(2 * i + 1);
      const F32 negative = plane(2 * i + 2);
      pairs[0][i] = Add(positive, negative);
      pairs[1][i] = Sub(positive, negative);
    });
    put(0, Add(Add(plane(0), pairs[0][0]), Add(pairs[0][1], pairs[0][2])));
    Unroll<kRows - 2>([&](auto i) {
      constexpr int kPower = decltype(i)::value + 1;
      constexpr auto kTwos = static_cast<float>(1 << kPower);
      const F32(&at)[3] = pairs[kPower % 2];
      put(kPower, Times(kTwos, at[1], Times(1 / kTwos, at[2], at[0])));
    });
  }
};

struct Winograd5 {
  static constexpr int kRows = 5;
  static constexpr int kLastOutputPlane = 4;

  template <typename Row, typename Put>
  static LANEWISE_INLINE void Forward(const Row& row, const Put& put) {
    F32 x[kRows];
    Unroll<kRows>([&](auto i) { x[i] = row(i); });
    const F32 odd = Sub(x[3], x[1]);
    put(0, Times(2, Sub(x[2], x[0]), Sub(x[1], x[3])));
    put(1, Times(-2, x[1], Sub(x[3], x[2])));
    put(2, Times(2, x[1], Times(-3, x[2], x[3])));
    put(3, odd);
    put(4, Times(-2, odd, Sub(x[4], x[2])));
  }

  template <typename Plane, typename Put>
  static LANEWISE_INLINE void Backward(const Plane& plane, const Put& put) {
    const F32 sum = Add(plane(1), plane(2));
    const F32 difference = Sub(plane(1), plane(2));
    put(0, Add(Add(plane(0), sum), plane(3)));
    put(1, Times(2, plane(3), difference));
    put(2, Times(4, plane(3), sum));
    put(3, Times(8, plane(3), difference));
  }
};

struct Winograd4 {
  static constexpr int kRows = 4;
  static constexpr int kLastOutputPlane = 3;

  template <typename Row, typename Put>
  static LANEWISE_INLINE void Forward(const Row& row, const Put& put) {
    F32 x[kRows];
    Unroll<kRows>([&](auto i) { x[i] = row(i); });
    put(0, Sub(x[0], x[2]));
    put(1, Add(x[1], x[2]));
    put(2, Sub(x[2], x[1]));
    put(3, Sub(x[3], x[1]));
  }

  template <typename Plane, typename Put>
  static LANEWISE_INLINE void Backward(const Plane& plane, const Put& put) {
    const F32 sum = Add(plane(1), plane(2));
    put(0, Add(plane(0), sum));
    put(1, Sub(plane(1), plane(2)));
    put(2, sum);
  }
};

// Bin f of real values is the sum of x[i] e^(2 pi j f i / kSize). The first and last bins are real.
template <int kSize>
struct Bins {
  F32 real[kSize / 2 + 1];
  F32 imaginary[kSize / 2 + 1];
};

template <int kSize, int kBin>
struct Twiddle {
  static constexpr double kExactCosine = kQuarterCosines[kBin * 32 / kSize];
  static constexpr double kExactSine = kQuarterCosines[8 - kBin * 32 / kSize];
  static constexpr auto kCosine = static_cast<float>(kExactCosine);
  static constexpr auto kSine = static_cast<float>(kExactSine);
  static constexpr auto kTangent = static_cast<float>(kExactSine / kExactCosine);
};

// The FFT of the kSize rows at kFirst, kFirst + kStride and so on. The even and the odd ones are
// transformed apart, and then joined.
template <int kSize, int kFirst, int kStride, typename Row>
LANEWISE_INLINE Bins<kSize> RealFft(const Row& row) {
  Bins<kSize> bins;
  if constexpr (kSize == 2) {
    const F32 even = row(kFirst);
    const F32 odd = row(kFirst + kStride);
    bins.real[0] = Add(even, odd);
    bins.real[1] = Sub(even, odd);
  } else {
    const Bins<kSize / 2> even = RealFft<kSize / 2, kFirst, 2 * kStride>(row);
    const Bins<kSize / 2> odd = RealFft<kSize / 2, kFirst + kStride, 2 * kStride>(row);
    bins.real[0] = Add(even.real[0], odd.real[0]);
    bins.real[kSize / 2] = Sub(even.real[0], odd.real[0]);
    bins.real[kSize / 4] = even.real[kSize / 4];
    bins.imaginary[kSize / 4] = odd.real[kSize / 4];
    Unroll<kSize / 4 - 1>([&](auto i) {
      constexpr int kBin = decltype(i)::value + 1;
      using Turn = Twiddle<kSize, kBin>;
      // The odd bin is rotated by the tangent first, so that the cosine can be applied in the
      // multiply-adds that join it to the even bin.
      const F32 real = Times(-Turn::kTangent, odd.imaginary[kBin], odd.real[kBin]);
      const F32 imaginary = Times(Turn::kTangent, odd.real[kBin], odd.imaginary[kBin]);
      bins.real[kBin] = Times(Turn::kCosine, real, even.real[kBin]);
      bins.imaginary[kBin] = Times(Turn::kCosine, imaginary, even.imaginary[kBin]);
      bins.real[kSize / 2 - kBin] = Times(-Turn::kCosine, real, even.real[kBin]);
      bins.imaginary[kSize / 2 - kBin] =
          Times(Turn::kCosine, imaginary, Mul(even.imaginary[kBin], Splat(-1.0F)));
    });
  }
  return bins;
}

// The transpose of RealFft. It is the inverse except for constant factors, which packing.cc puts
// into the weights.
template <int kSize, int kFirst, int kStride, typename Put>
LANEWISE_INLINE void InverseRealFft(const Bins<kSize>& bins, const Put& put) {
  if constexpr (kSize == 2) {
    put(kFirst, Add(bins.real[0], bins.real[1]));
    put(kFirst + kStride, Sub(bins.real[0], bins.real[1]));
  } else {
    Bins<kSize / 2> even;
    Bins<kSize / 2> odd;
    even.real[0] = Add(bins.real[0], bins.real[kSize / 2]);
    odd.real[0] = Sub(bins.real[0], bins.real[kSize / 2]);
    even.real[kSize / 4] = bins.real[kSize / 4];
    odd.real[kSize / 4] = bins.imaginary[kSize / 4];
    Unroll<kSize / 4 - 1>([&](auto i) {
      constexpr int kBin = decltype(i)::value + 1;
      constexpr int kMirror = kSize / 2 - kBin;
      using Turn = Twiddle<kSize, kBin>;
      even.real[kBin] = Add(bins.real[kBin], bins.real[kMirror]);
      even.imaginary[kBin] = Sub(bins.imaginary[kBin], bins.imaginary[kMirror]);
      const F32 real = Sub(bins.real[kBin], bins.real[kMirror]);
      const F32 imaginary = Add(bins.imaginary[kBin], bins.imaginary[kMirror]);
      odd.real[kBin] = Times(Turn::kSine, imaginary, Mul(Splat(Turn::kCosine), real));
      odd.imaginary[kBin] = Times(-Turn::kSine, real, Mul(Splat(Turn::kCosine), imaginary));
    });
    InverseRealFft<kSize / 2, kFirst, 2 * kStride>(even, put);
    InverseRealFft<kSize / 2, kFirst + kStride, 2 * kStride>(odd, put);
  }
}

// An FFT scheme with tiles of kSize + 2 rows. Its planes are, in order: the two real bins; two
// corrections for the first and the last output, which the FFT would wrap around; and the real and
// imaginary parts of each complex bin.
template <int kSize>
struct Fft {
  static constexpr int kRows = kSize + 2;
  static constexpr int kLastOutputPlane = 3;

  template <typename Row, typename Put>
  static LANEWISE_INLINE void Forward(const Row& row, const Put& put) {
    put(2, Sub(row(0), row(kSize)));
    put(kLastOutputPlane, Sub(row(kSize + 1), row(1)));
    const Bins<kSize> bins = RealFft<kSize, 1, 1>(row);
    put(0, bins.real[0]);
    put(1, bins.real[kSize / 2]);
    Unroll<kSize / 2 - 1>([&](auto i) {
      put(2 * i + 4, bins.real[i + 1]);
      put(2 * i + 5, bins.imaginary[i + 1]);
    });
  }

  template <typename Plane, typename Put>
  static LANEWISE_INLINE void Backward(const Plane& plane, const Put& put) {
    Bins<kSize> bins;
    bins.real[0] = plane(0);
    bins.real[kSize / 2] = plane(1);
    Unroll<kSize / 2 - 1>([&](auto i) {
      bins.real[i + 1] = plane(2 * i + 4);
      bins.imaginary[i + 1] = plane(2 * i + 5);
    });
    InverseRealFft<kSize, 1, 1>(bins, [&](int row, F32 value) {
      put(row, value);
      if (row == kSize) put(0, Add(value, plane(2)));
    });
  }
};

}  // namespace
}  // namespace lanewise::simd
