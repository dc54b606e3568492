#include "kernels/ops/fourier/fourier.h"

#include <numbers>
#include <utility>

namespace lanewise {
namespace {

using Point = Fourier::Point;

// The prime factors of a number in rising order, each as often as it divides the number.
std::vector<int64_t> PrimeFactors(int64_t number) {
  std::vector<int64_t> factors;
  for (int64_t factor = 2; factor * factor <= number; ++factor) {
    for (; number % factor == 0; number /= factor) factors.push_back(factor);
  }
  if (number > 1) factors.push_back(number);
  return factors;
}

// The cosine and the sine of `part / whole` of a turn. The angle is first brought within an eighth
// of a turn of zero, where the power series converge quickly.
std::pair<double, double> OnCircle(int64_t part, int64_t whole) {
  const int64_t quarters = (8 * part + whole) / (2 * whole);
  const double angle = static_cast<double>(4 * part - quarters * whole) /
                       static_cast<double>(whole) * (std::numbers::pi / 2);
  double cosine = 1;
  double sine = 1;
  for (int n = 18; n > 0; n -= 2) {
    cosine = 1 - cosine * angle * angle / (n * (n - 1));
    sine = 1 - sine * angle * angle / (n * (n + 1));
  }
  sine *= angle;
  for (int64_t i = 0; i < quarters; ++i) cosine = -std::exchange(sine, cosine);
  return {cosine, sine};
}

Point Turned(const Point& point, double real, double imaginary) {
  Point result;
  for (int i = 0; i < Fourier::kSignals; ++i) {
    result.real[i] = point.real[i] * real - point.imaginary[i] * imaginary;
    result.imaginary[i] = point.real[i] * imaginary + point.imaginary[i] * real;
  }
  return result;
}

// a + b, or with a sign of -1, a - b.
template <int kSign>
Point SumOf(const Point& a, const Point& b) {
  Point result;
  for (int i = 0; i < Fourier::kSignals; ++i) {
    result.real[i] = a.real[i] + kSign * b.real[i];
    result.imaginary[i] = a.imaginary[i] + kSign * b.imaginary[i];
  }
  return result;
}

}  // namespace

Fourier::Fourier(int64_t length, bool inverse) : radices_(PrimeFactors(length)) {
  roots_.reserve(length);
  for (int64_t i = 0; i < length; ++i) {
    const auto [cosine, sine] = OnCircle(i, length);
    roots_.push_back({cosine, inverse ? sine : -sine});
  }
}

int64_t Fourier::WorkOf(int64_t length) {
  constexpr int64_t kWorkPerTurn = 128;
  int64_t turns = 1;
  for (const int64_t radix : PrimeFactors(length)) turns += radix - 1;
  return length * turns * kWorkPerTurn;
}

// One stage of Stockham's FFT, which needs no reordering. `from` holds interleaved transforms of
// `done` points each, and every `radix` of them are joined into one.
void Fourier::Butterflies(int64_t radix, int64_t done, const Point* from, Point* to) const {
  const int64_t length = std::ssize(roots_);
  const int64_t count = length / (done * radix);
  const auto turned = [&](const Point& point, int64_t root) {
    return Turned(point, roots_[root].real, roots_[root].imaginary);
  };
  for (int64_t bin = 0; bin < done; ++bin, from += radix * count) {
    if (radix == 2) {
      for (int64_t i = 0; i < count; ++i) {
        const Point odd = turned(from[count + i], bin * count);
        to[bin * count + i] = SumOf<1>(from[i], odd);
        to[(bin + done) * count + i] = SumOf<-1>(from[i], odd);
      }
      continue;
    }
    for (int64_t first = bin * count; first < length; first += done * count) {
      for (int64_t i = 0; i < count; ++i) {
        Point sum = from[i];
        for (int64_t term = 1, root = 0; term < radix; ++term) {
          root += root + first < length ? first : first - length;
          sum = SumOf<1>(sum, turned(from[term * count + i], root));
        }
        to[first + i] = sum;
      }
    }
  }
}

Point* Fourier::Transform(Point* points, Point* spare) const {
  int64_t done = 1;
  for (const int64_t radix : radices_) {
    Butterflies(radix, done, points, spare);
    std::swap(points, spare);
    done *= radix;
  }
  return points;
}

}  // namespace lanewise
