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
  ROW(Add, "NN") ROW(Sub, "NN") ROW(Mul, "NN") ROW(Div, "NN") ROW(Mod, "NN") ROW(Pow, "NX") \
  ROW(Min, "N+") ROW(Max, "N+") ROW(PRelu, "NN") \
  /* compare.cc */ \
  ROW(Equal, "EE") ROW(Less, "NN") ROW(LessOrEqual, "NN") ROW(Greater, "NN") \
  ROW(GreaterOrEqual, "NN") ROW(And, "BB") ROW(Or, "BB") ROW(Xor, "BB") ROW(Not, "B") \
  ROW(IsNaN, "F") ROW(Where, "BAA") ROW(LengthMask, "NN", false, true) \
  /* unary.cc */ \
  ROW(Abs, "N") ROW(Neg, "N") ROW(Sign, "N") ROW(Clip, "Nnn") ROW(Ceil, "F") ROW(Floor, "F") \
  ROW(Round, "F") ROW(Reciprocal, "F") ROW(Sqrt, "F") ROW(Exp, "F") ROW(Log, "F") ROW(Erf, "F") \
  ROW(Sin, "F") ROW(Cos, "F") ROW(Atan, "F") ROW(Softplus, "F") ROW(LeakyRelu, "F") \
  ROW(Relu, "F") ROW(Elu, "F") ROW(Tanh, "F") ROW(Sigmoid, "F") ROW(Swish, "F") ROW(Gelu, "F") \
  ROW(Snake, "FFF", false, true) ROW(ClipDurations, "FffF", false, true) \
  /* cast.cc */ \
  ROW(Cast, "A") ROW(CastLike, "AY") \
  /* shape.cc */ \
  ROW(Identity, "A") ROW(Shape, "A") ROW(Size, "A") ROW(Reshape, "AL") ROW(Flatten, "A") \
  ROW(Squeeze, "Al") ROW(Unsqueeze, "Al") ROW(ConstantOfShape, "L") ROW(Range, "NNN") \
  /* slice.cc */ \
  ROW(Slice, "AIIii") ROW(Split, "Al", true) ROW(Concat, "A+") \
  /* move.cc */ \
  ROW(Transpose, "A") ROW(Expand, "AL") ROW(Tile, "AL") ROW(Trilu, "Al") ROW(Pad, "ALai") \
  /* index.cc */ \
  ROW(Gather, "AI") ROW(GatherElements, "AI") ROW(GatherND, "AI") ROW(ScatterND, "AIA") \
  ROW(ScatterElements, "AIA") ROW(NonZero, "E") \
  /* reduce.cc */ \
  ROW(ReduceSum, "Nl") ROW(ReduceMean, "Nl") ROW(ReduceProd, "Nl") ROW(ReduceL2, "Fl") \
  ROW(ReduceMax, "El") ROW(ReduceMin, "El") ROW(CumSum, "NI") ROW(Softmax, "F") \
  /* conv_operator.cc, matmul.cc and lstm.cc */ \
  ROW(Conv, "FFf") ROW(ConvTranspose, "FFf") ROW(MatMul, "FF") ROW(Gemm, "FFf") \
  ROW(LSTM, "FFFfifff", true) \
  /* norm.cc */ \
  ROW(LayerNormalization, "FFf", true) ROW(RMSNormalization, "FF") \
  ROW(InstanceNormalization, "FFF") ROW(GroupNormalization, "FFF") \
  ROW(BatchNormalization, "FFFFF", true) ROW(CentredNorm, "Fff", false, true) \
  /* resize.cc, spectrum.cc, overlap_add.cc and branch.cc */ \
  ROW(Resize, "Fyfl") ROW(STFT, "FIfi") ROW(DFT, "Fil") ROW(Col2Im, "FLL") ROW(If, "BY+", true) \
  /* whole_attention.cc */ \
  ROW(Attention, "FFFyffl", true) ROW(RotaryEmbedding, "FFFl") \
  /* random.cc */ \
  ROW(RandomNormal, "") ROW(RandomNormalLike, "A") ROW(RandomUniform, "") \
  ROW(RandomUniformLike, "A")
// clang-format on

#define LANEWISE_DECLARE_MAKER(op, ...) Maker Make##op;
LANEWISE_OPERATORS(LANEWISE_DECLARE_MAKER)

namespace {

#define LANEWISE_TABLE_ROW(op, inputs, ...) {#op, inputs, Make##op, __VA_ARGS__},
constexpr TableRow kTable[] = {LANEWISE_OPERATORS(LANEWISE_TABLE_ROW)};

char LetterOf(const TableRow& row, size_t input) {
  const absl::string_view letters = absl::StripSuffix(row.inputs, "+");
  return letters.empty() ? 'Y' : letters[std::min(input, letters.size() - 1)];
}

bool Allows(char letter, DType dtype) {
  const bool integer = dtype == DType::kI32 || dtype == DType::kI64;
  const bool number = integer || dtype == DType::kF32 || dtype == DType::kF64;
  return absl::StrContains("AY", letter) || (absl::StrContains("NEX", letter) && number) ||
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

bool Takes(const TableRow& row, size_t input, DType dtype) {
  return Allows(absl::ascii_toupper(LetterOf(row, input)), dtype);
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
