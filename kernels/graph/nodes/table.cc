#include "kernels/graph/nodes/table.h"

#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"

namespace lanewise::graph {

// Each row also declares its maker, which is defined in the file that the comment names.
// clang-format off
#define LANEWISE_OPERATORS(ROW) \
  /* arithmetic.cc */ \
  ROW(Add, "NN") ROW(Sub, "NN") ROW(Mul, "NN") ROW(Div, "NN") ROW(Pow, "NX") \
  /* compare.cc */ \
  ROW(Equal, "EE") ROW(Less, "NN") ROW(LessOrEqual, "NN") ROW(Greater, "NN") \
  ROW(GreaterOrEqual, "NN") ROW(And, "BB") ROW(Or, "BB") ROW(Not, "B") ROW(Where, "BAA") \
  ROW(LengthMask, "NN", false, true) \
  /* unary.cc */ \
  ROW(Abs, "N") ROW(Neg, "N") ROW(Ceil, "F") ROW(Floor, "F") ROW(Sqrt, "F") ROW(Exp, "F") \
  ROW(Log, "F") ROW(Erf, "F") ROW(Softplus, "F") ROW(LeakyRelu, "F") ROW(Relu, "F") \
  ROW(Tanh, "F") ROW(Sigmoid, "F") ROW(Gelu, "F") ROW(Clip, "Nnn") \
  /* cast.cc */ \
  ROW(Cast, "A") \
  /* shape.cc */ \
  ROW(Identity, "A") ROW(Shape, "A") ROW(Reshape, "AL") ROW(Squeeze, "Al") ROW(Unsqueeze, "Al") \
  ROW(ConstantOfShape, "L") ROW(Range, "NNN") \
  /* slice.cc */ \
  ROW(Slice, "AIIii") ROW(Split, "Al", true) ROW(Concat, "A+") \
  /* move.cc */ \
  ROW(Transpose, "A") ROW(Expand, "AL") ROW(Pad, "ALai") \
  /* index.cc */ \
  ROW(Gather, "AI") ROW(GatherElements, "AI") ROW(GatherND, "AL") ROW(ScatterND, "ALA") \
  ROW(NonZero, "E") \
  /* reduce.cc */ \
  ROW(ReduceSum, "Nl") ROW(ReduceMean, "Nl") ROW(ReduceMax, "El") ROW(ReduceMin, "El") \
  ROW(CumSum, "NI") ROW(Softmax, "F") \
  /* conv.cc, matmul.cc, norm.cc and random.cc */ \
  ROW(Conv, "FFf") ROW(ConvTranspose, "FFf") ROW(MatMul, "FF") ROW(CentredNorm, "F", false, true) \
  ROW(RandomNormalLike, "A")
// clang-format on

#define LANEWISE_DECLARE_MAKER(op, ...) Maker Make##op;
LANEWISE_OPERATORS(LANEWISE_DECLARE_MAKER)

namespace {

#define LANEWISE_TABLE_ROW(op, inputs, ...) {#op, inputs, Make##op, __VA_ARGS__},
constexpr TableRow kTable[] = {LANEWISE_OPERATORS(LANEWISE_TABLE_ROW)};

char LetterOf(const TableRow& row, size_t input) {
  const absl::string_view letters = absl::StripSuffix(row.inputs, "+");
  return letters[std::min(input, letters.size() - 1)];
}

bool Allows(char letter, DType dtype) {
  const bool integer = dtype == DType::kI32 || dtype == DType::kI64;
  const bool number = integer || dtype == DType::kF32 || dtype == DType::kF64;
  return letter == 'A' || (absl::StrContains("NEX", letter) && number) ||
         (absl::StrContains("EB", letter) && dtype == DType::kBool) || (letter == 'I' && integer) ||
         (letter == 'F' && dtype == DType::kF32) || (letter == 'L' && dtype == DType::kI64);
}

}  // namespace

absl::Span<const TableRow> OperatorTable() { return kTable; }

const TableRow* FindOperator(absl::string_view op, bool from_pattern) {
  const auto* row = std::find_if(std::begin(kTable), std::end(kTable),
                                 [&](const TableRow& each) { return each.op == op; });
  return row == std::end(kTable) || (row->only_from_patterns && !from_pattern) ? nullptr : row;
}

absl::Status CheckCounts(const TableRow& row, const OperatorSpec& spec, const Setup& setup,
                         size_t inputs) {
  const bool repeats = absl::EndsWith(row.inputs, "+");
  const size_t letters = row.inputs.size() - (repeats ? 1 : 0);
  if (!repeats && inputs > letters)
    return Invalid("has ", inputs, " inputs, expected at most ", letters);
  for (size_t i = 0; i < std::max(inputs, letters); ++i) {
    if (absl::ascii_isupper(LetterOf(row, i)) && !setup.has(i))
      return Invalid("lacks its input ", i);
  }
  if (spec.outputs.size() == 1 || (row.many_outputs && !spec.outputs.empty()))
    return absl::OkStatus();
  return Invalid("has ", spec.outputs.size(), " outputs, expected one");
}

void CheckTypes(const TableRow& row, size_t inputs, Setup& setup) {
  std::map<char, DType> first;
  for (size_t i = 0; i < inputs; ++i) {
    if (!setup.has(i)) continue;
    const char letter = absl::ascii_toupper(LetterOf(row, i));
    const DType dtype = setup.type(i);
    if (!Allows(letter, dtype)) return setup.Lack(absl::StrCat(DTypeName(dtype), " as input ", i));
    const DType earlier = first.emplace(letter, dtype).first->second;
    if (absl::StrContains("ANE", letter) && earlier != dtype)
      return setup.Lack(absl::StrCat("both ", DTypeName(earlier), " and ", DTypeName(dtype)));
  }
}

}  // namespace lanewise::graph
