// Recognises computations that exporters write out as many operators, such as a layer norm or a
// GELU, so that one operator can do each. Matcher has a method for each pattern.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/graph/build.h"

namespace lanewise::graph {
namespace {

template <typename T>
T AttributeOr(const Wiring& wiring, const std::string& name, const T& usual) {
  const auto found = wiring.spec.attributes.find(name);
  const T* value = found == wiring.spec.attributes.end() ? nullptr : std::get_if<T>(&found->second);
  return value == nullptr ? usual : *value;
}

// Whether the Snake kernel is accurate enough for these constants. Its sine loses accuracy at
// phases of millions. If gain * frequency is small, the wave is by then so tiny beside x that the
// error does not show.
bool IsGentle(const Value& gain, const Value& frequency) {
  constexpr float kMostSlope = 100;
  return gain.shape == frequency.shape &&
         std::equal(gain.as<float>(), gain.as<float>() + gain.elements(), frequency.as<float>(),
                    [](float a, float b) { return std::abs(a * b) <= kMostSlope; });
}

class Matcher {
 public:
  Matcher(const Known& known, Wiring& last) : known_(known), last_(last) {}

  // (x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon), over one axis.
  void CentredNorm() {
    if (!Is(&last_, "Div", 2)) return;
    const int centred = last_.inputs[0];
    const Wiring* difference = Maker(centred, "Sub", 2);
    const Wiring* root = Maker(last_.inputs[1], "Sqrt", 1);
    if (difference == nullptr || root == nullptr) return;
    const int x = difference->inputs[0];
    const auto [variance, epsilon] = WithNumber(root->inputs[0], "Add");
    const auto [squares, axis] = MeanOf(variance);
    if (SquareOf(squares) == centred && epsilon >= 0 && IsF32(x) &&
        MeanOf(difference->inputs[1]) == std::pair(x, axis))
      Replace("CentredNorm", {x}, {{"epsilon", epsilon}, {"axis", axis}});
  }

  // Folds the scale that follows a norm along time into the norm, and then the bias. If several
  // branches scale one norm in different ways, each then reads the norm's input, and the unscaled
  // norm is never stored.
  void ScaledNorm() {
    const size_t taken = Is(&last_, "Mul", 2) ? 1 : Is(&last_, "Add", 2) ? 2 : 0;
    for (const int side : {0, 1}) {
      const Wiring* norm = taken > 0 ? Maker(last_.inputs[side], "CentredNorm", taken) : nullptr;
      if (norm == nullptr || AttributeOr<int64_t>(*norm, "axis", -1) != 2 ||
          !IsF32(last_.inputs[1 - side]))
        continue;
      std::vector<int> inputs = norm->inputs;
      inputs.push_back(last_.inputs[1 - side]);
      return Replace("CentredNorm", std::move(inputs), norm->spec.attributes);
    }
  }

  // x + gain * sin(frequency * x)^2, where those two are constants with a value for each channel.
  void Snake() {
    if (!Is(&last_, "Add", 2)) return;
    for (const int side : {0, 1}) {
      const int x = last_.inputs[side];
      const auto [square, gain] = WithChannels(last_.inputs[1 - side]);
      const Wiring* sine = Maker(SquareOf(square), "Sin", 1);
      if (sine == nullptr) continue;
      const auto [input, frequency] = WithChannels(sine->inputs[0]);
      if (input == x && IsF32(x) && IsGentle(known_.values[gain], known_.values[frequency]))
        return Replace("Snake", {x, frequency, gain}, {});
    }
  }

  // x * (1 + erf(x / sqrt(2))) / 2, or that with its usual tanh in place of erf. The three factors
  // may be multiplied in any order.
  void Gelu() {
    if (!Is(&last_, "Mul", 2)) return;
    for (const int side : {0, 1}) {
      const Wiring* inner = Maker(last_.inputs[side], "Mul", 2);
      if (inner == nullptr) continue;
      int factors[] = {last_.inputs[1 - side], inner->inputs[0], inner->inputs[1]};
      std::sort(std::begin(factors), std::end(factors));
      do {
        const auto [x, half, sum] = factors;
        const auto [error_function, one] = WithNumber(sum, "Add");
        const Wiring* erf = Maker(error_function, "Erf", 1);
        const Wiring* tanh = Maker(error_function, "Tanh", 1);
        if (Number(half) != 0.5F || one != 1) continue;
        if (erf != nullptr && IsOverRootOfTwo(erf->inputs[0], x)) return Replace("Gelu", {x}, {});
        if (tanh != nullptr && IsGeluCubic(tanh->inputs[0], x))
          return Replace("Gelu", {x}, {{"approximate", std::string("tanh")}});
      } while (std::next_permutation(std::begin(factors), std::end(factors)));
    }
  }

  // Turns a Pad with zeros at the two ends of a signal into the padding of the Conv that reads it.
  void PaddedConv() {
    if (last_.spec.op != "Conv" || last_.inputs.empty() ||
        last_.spec.attributes.contains("auto_pad"))
      return;
    const Wiring* pad = Maker(last_.inputs[0], "Pad", 2);
    if (const Wiring* with_value = Maker(last_.inputs[0], "Pad", 3);
        with_value != nullptr &&
        (with_value->inputs[2] == kLeftOut || Number(with_value->inputs[2]) == 0)) {
      pad = with_value;
    }
    if (pad == nullptr || AttributeOr<std::string>(*pad, "mode", "constant") != "constant") return;
    const std::vector<int64_t> added = List(pad->inputs[1]);
    const auto pads = AttributeOr<std::vector<int64_t>>(last_, "pads", {0, 0});
    if (added.size() != 6 || pads.size() != 2 ||
        added != std::vector<int64_t>{0, 0, added[2], 0, 0, added[5]})
      return;
    constexpr int64_t kMostPadding = 1 << 16;
    for (const int64_t amount : {added[2], added[5], pads[0], pads[1]}) {
      if (amount < 0 || amount > kMostPadding) return;
    }
    last_.spec.attributes["pads"] = std::vector{pads[0] + added[2], pads[1] + added[5]};
    last_.inputs[0] = pad->inputs[0];
  }

  // range(n) < lengths, where the caller gives the lengths and n is the size of an axis. It becomes
  // an operator that refuses a length beyond that axis, which is a mistake that the mask would
  // hide.
  void LengthMask() {
    if (!Is(&last_, "Less", 2)) return;
    const Wiring* range = Maker(Beneath(last_.inputs[0], "Unsqueeze"), "Range", 3);
    const int lengths = Beneath(last_.inputs[1], "Unsqueeze");
    if (range == nullptr || lengths == kLeftOut || lengths >= std::ssize(known_.inputs) ||
        List(range->inputs[0]) != std::vector<int64_t>{0} ||
        List(range->inputs[2]) != std::vector<int64_t>{1} ||
        known_.values[lengths].dtype != DType::kI64) {
      return;
    }
    const int size = Beneath(Beneath(range->inputs[1], "Cast"), "Squeeze");
    if (Maker(Beneath(size, "Gather"), "Shape", 1) == nullptr) return;
    Replace("LengthMask", {last_.inputs[0], last_.inputs[1]},
            {{"input", known_.inputs[lengths].name}});
  }

  // clip(round(durations / speed), least), where the caller gives one speed. It becomes an operator
  // that refuses a speed of zero or less, which is a mistake that the clip would hide.
  void ClipDurations() {
    if (last_.spec.op != "Clip" || last_.inputs.size() < 2 || last_.inputs.size() > 3 ||
        !(Number(last_.inputs[1]) >= 1))
      return;
    const Wiring* rounded = Maker(last_.inputs[0], "Round", 1);
    const Wiring* quotient = rounded == nullptr ? nullptr : Maker(rounded->inputs[0], "Div", 2);
    if (quotient == nullptr || quotient->inputs[1] >= std::ssize(known_.inputs)) return;
    const auto& shape = known_.inputs[quotient->inputs[1]].shape;
    if (!shape || shape->size() > 1 || (shape->size() == 1 && shape->front().size != 1)) return;
    std::vector<int> inputs = last_.inputs;
    inputs.resize(3, kLeftOut);
    inputs.push_back(quotient->inputs[1]);
    Replace("ClipDurations", std::move(inputs), {});
  }

 private:
  static bool Is(const Wiring* wiring, const char* op, size_t inputs) {
    return wiring != nullptr && wiring->spec.op == op && wiring->inputs.size() == inputs;
  }
  const Wiring* AnyMaker(int value) const {
    return value == kLeftOut ? nullptr : known_.makers[value];
  }
  const Wiring* Maker(int value, const char* op, size_t inputs) const {
    return Is(AnyMaker(value), op, inputs) ? AnyMaker(value) : nullptr;
  }
  // Looks back through any number of `op` operators, and returns the value that they were applied
  // to.
  int Beneath(int value, const char* op) const {
    for (int depth = 0;
         depth < kMaxRank && AnyMaker(value) != nullptr && AnyMaker(value)->spec.op == op; ++depth)
      value = AnyMaker(value)->inputs[0];
    return value;
  }
  bool IsF32(int value) const {
    return value != kLeftOut && known_.values[value].dtype == DType::kF32;
  }

  // The value of an f32 constant with no axes, or NaN for anything else. A constant with axes does
  // not count, because it could change a result's shape.
  float Number(int value) const {
    return IsF32(value) && known_.values[value].rank() == 0
               ? known_.values[value].scalar().value_or(NAN)
               : NAN;
  }
  // The elements of a short int64 constant, or an empty list for anything else.
  std::vector<int64_t> List(int value) const {
    if (value == kLeftOut) return {};
    const Value& list = known_.values[value];
    if (list.data == nullptr || list.dtype != DType::kI64 || list.elements() > 2 * kMaxRank)
      return {};
    return {list.as<int64_t>(), list.as<int64_t>() + list.elements()};
  }
  // If `value` is the result of `op`, whose inputs may be swapped, returns the input that is not a
  // constant number, and the number.
  std::pair<int, float> WithNumber(int value, const char* op) const {
    const Wiring* maker = Maker(value, op, 2);
    if (maker == nullptr) return {kLeftOut, NAN};
    const int side = std::isnan(Number(maker->inputs[1])) ? 0 : 1;
    return {maker->inputs[1 - side], Number(maker->inputs[side])};
  }
  // If `value` is a product with an f32 constant that is longer than 1 along just one axis, returns
  // the other factor and the constant.
  std::pair<int, int> WithChannels(int value) const {
    const Wiring* product = Maker(value, "Mul", 2);
    for (int side = 0; product != nullptr && side < 2; ++side) {
      const Value& factor = known_.values[product->inputs[side]];
      if (factor.data != nullptr && factor.dtype == DType::kF32 &&
          std::count(factor.shape.begin(), factor.shape.end(), 1) == factor.rank() - 1 &&
          factor.elements() > 1)
        return {product->inputs[1 - side], product->inputs[side]};
    }
    return {kLeftOut, kLeftOut};
  }
  // If `value` is a square, returns the value that was squared. Otherwise returns kLeftOut.
  int SquareOf(int value) const {
    const Wiring* product = Maker(value, "Mul", 2);
    if (product != nullptr && product->inputs[0] == product->inputs[1]) return product->inputs[0];
    const Wiring* power = Maker(value, "Pow", 2);
    if (power == nullptr) return kLeftOut;
    const int exponent = power->inputs[1];
    const bool two = Number(exponent) == 2 || (known_.values[exponent].rank() == 0 &&
                                               List(exponent) == std::vector<int64_t>{2});
    return two ? power->inputs[0] : kLeftOut;
  }
  // If `value` is a mean over one axis, returns the value that was averaged, and the axis.
  std::pair<int, int64_t> MeanOf(int value) const {
    const Wiring* mean = AnyMaker(value);
    if (mean == nullptr || mean->spec.op != "ReduceMean" ||
        AttributeOr<int64_t>(*mean, "keepdims", 1) == 0)
      return {kLeftOut, 0};
    const auto axes = mean->inputs.size() > 1
                          ? List(mean->inputs[1])
                          : AttributeOr<std::vector<int64_t>>(*mean, "axes", {});
    if (axes.size() != 1) return {kLeftOut, 0};
    return {mean->inputs[0], axes[0]};
  }
  // Whether `value` is sqrt(2 / pi) * (x + 0.044715 * x^3).
  bool IsGeluCubic(int value, int x) const {
    const auto near = [](float a, float b) { return std::abs(a - b) <= 2e-7F * b; };
    const auto [sum, outer] = WithNumber(value, "Mul");
    const Wiring* add = Maker(sum, "Add", 2);
    if (add == nullptr || !near(outer, 0.79788456F)) return false;
    const int side = add->inputs[0] == x ? 0 : 1;
    const auto [cube, inner] = WithNumber(add->inputs[1 - side], "Mul");
    if (add->inputs[side] != x || !near(inner, 0.044715F)) return false;
    if (const Wiring* power = Maker(cube, "Pow", 2))
      return power->inputs[0] == x && Number(power->inputs[1]) == 3;
    const Wiring* product = Maker(cube, "Mul", 2);
    if (product == nullptr) return false;
    const int plain = product->inputs[0] == x ? 0 : 1;
    return product->inputs[plain] == x && SquareOf(product->inputs[1 - plain]) == x;
  }
  bool IsOverRootOfTwo(int value, int x) const {
    const Wiring* quotient = Maker(value, "Div", 2);
    if (quotient != nullptr)
      return quotient->inputs[0] == x &&
             Number(quotient->inputs[1]) == std::numbers::sqrt2_v<float>;
    return WithNumber(value, "Mul") == std::pair(x, std::numbers::sqrt2_v<float> / 2);
  }

  void Replace(const char* op, std::vector<int> inputs,
               std::map<std::string, Attribute> attributes) {
    // An operator with unknown attributes is left alone, so that it is still refused for them.
    if (!last_.spec.attributes.empty()) return;
    last_.spec.op = op;
    last_.spec.attributes = std::move(attributes);
    last_.inputs = std::move(inputs);
    last_.from_pattern = true;
  }

  const Known& known_;
  Wiring& last_;
};

}  // namespace

void ApplyPatterns(const Known& known, Wiring& last) {
  Matcher matcher(known, last);
  matcher.CentredNorm();
  matcher.ScaledNorm();
  matcher.Snake();
  matcher.Gelu();
  matcher.PaddedConv();
  matcher.LengthMask();
  matcher.ClipDurations();
}

}  // namespace lanewise::graph
