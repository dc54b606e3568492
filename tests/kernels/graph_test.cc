// Building graphs: what is folded, shared and recognised, and a seeded fuzz of operators and
// shapes. tests/e2e/test_conformance.py checks the operators' results against ONNX's reference.
#include "kernels/graph/graph.h"

#include <numeric>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "kernels/graph/nodes/table.h"
#include "tests/support/reference.h"
#include "tests/support/testing.h"

namespace lanewise::graph {
namespace {

template <typename T>
Tensor TensorOf(const std::vector<T>& values, const Shape& shape) {
  return {DTypeOf<T>(), shape, std::string(TensorView::Of<T>(values, shape).bytes)};
}

struct Sketch {
  std::string Constant(Tensor tensor) {
    return spec.constants
        .emplace_back(NamedTensor{absl::StrCat("c", spec.constants.size()), std::move(tensor)})
        .name;
  }
  std::string Number(float value) { return Constant(TensorOf<float>({value}, {})); }
  std::string Add(const std::string& op, std::vector<std::string> inputs,
                  std::map<std::string, Attribute> attributes = {}) {
    std::string name = absl::StrCat("v", spec.operators.size());
    spec.operators.push_back({op, name, std::move(inputs), {name}, std::move(attributes)});
    return name;
  }
  absl::StatusOr<Graph> Build(const std::string& output, Isa isa = BestIsa()) const {
    GraphSpec whole = spec;
    whole.outputs.push_back({output});
    return Graph::Build(std::move(whole), isa);
  }

  GraphSpec spec = {.opset = 17, .inputs = {{"x", DType::kF32}}};
};

TEST(GraphTest, FoldsConstantsSharesEqualOperatorsAndRecognisesPatterns) {
  Sketch g;
  const std::map<std::string, Attribute> last_axis = {{"axes", std::vector<int64_t>{-1}}};
  const auto centred = [&] { return g.Add("Sub", {"x", g.Add("ReduceMean", {"x"}, last_axis)}); };
  const std::string two = g.Add("Add", {g.Number(1), g.Number(1)});
  const std::string variance = g.Add("ReduceMean", {g.Add("Pow", {centred(), two})}, last_axis);
  const std::string norm =
      g.Add("Div", {centred(), g.Add("Sqrt", {g.Add("Add", {g.Number(0), variance})})});
  const std::string erf = g.Add("Erf", {g.Add("Div", {norm, g.Add("Sqrt", {two})})});
  const std::string gelu =
      g.Add("Mul", {g.Add("Mul", {g.Number(0.5F), norm}), g.Add("Add", {erf, g.Number(1)})});
  const Graph graph = g.Build(gelu).value();
  EXPECT_EQ(graph.instructions().size(), 2);
  ThreadPool pool(1);
  const Tensor y = graph.Run({TensorOf<float>({3, 7}, {2}).view()}, 0, pool).value()[0];
  EXPECT_THAT(ValuesOf(y), testing::ElementsAre(testing::FloatNear(-0.158655, 1e-6),
                                                testing::FloatNear(0.841345, 1e-6)));
}

TEST(GraphTest, TwoRandomNodesAreNeverShared) {
  Sketch g;
  const Graph graph =
      g.Build(g.Add("Sub", {g.Add("RandomNormalLike", {"x"}), g.Add("RandomNormalLike", {"x"})}))
          .value();
  ThreadPool pool(1);
  EXPECT_THAT(ValuesOf(graph.Run({TensorOf<float>({0, 0}, {2}).view()}, 0, pool).value()[0]),
              testing::Each(testing::Ne(0)));
}

// The operators are those that the ONNX reader writes for: c ? (false ? Det(x) : -x) : x.
TEST(GraphTest, ADeadBranchInsideALiveOneMayHaveUnsupportedOperators) {
  Sketch g;
  g.spec.inputs.push_back({"c", DType::kBool});
  const auto flag = [](bool value) {
    return Tensor{DType::kBool, {}, value ? "\1" : std::string(1, '\0')};
  };
  const auto under = [&](const std::string& condition, const std::string& op,
                         std::vector<std::string> inputs) {
    inputs.push_back(condition);
    std::string name = g.Add(op, std::move(inputs));
    g.spec.operators.back().conditional = true;
    return name;
  };
  const std::string never = g.Constant(flag(false));
  const std::string otherwise = under("c", "Not", {never});
  const std::string dead = under(under("c", "And", {"c", never}), "Det", {"x"});
  const std::string live = under(under("c", "And", {"c", otherwise}), "Neg", {"x"});
  const Graph graph =
      g.Build(g.Add("If", {"c", under("c", "If", {never, dead, live}), "x"})).value();
  const Tensor x = TensorOf<float>({3}, {1});
  ThreadPool pool(1);
  for (const bool c : {false, true}) {
    EXPECT_THAT(ValuesOf(graph.Run({x.view(), flag(c).view()}, 0, pool).value()[0]),
                testing::ElementsAre(c ? -3.0F : 3.0F));
  }
}

// In each case some output would lie exactly between two inputs, so rounding decides which it
// takes. The expected indices are those of ONNX Runtime 1.32.
TEST(GraphTest, ResizeBreaksTiesAsOnnxRuntimeDoes) {
  const struct {
    std::string placing;
    std::string rounding;
    int64_t length;
    float scale;
    std::vector<float> expected;
  } cases[] = {
      {"half_pixel_symmetric", "floor", 3, 2.4F, {0, 0, 0, 0, 1, 1, 2}},
      {"half_pixel_symmetric", "ceil", 3, 3.7F, {0, 0, 1, 1, 1, 2, 2, 2, 2, 2, 2}},
      {"half_pixel_symmetric", "round_prefer_floor", 6, 1.6F, {0, 1, 1, 2, 2, 3, 4, 4, 5}},
      {"half_pixel_symmetric", "round_prefer_ceil", 2, 1.8F, {0, 1, 1}},
      {"asymmetric", "round_prefer_ceil", 9, 1.2F, {0, 1, 2, 3, 3, 4, 5, 6, 7, 8}},
  };
  ThreadPool pool(1);
  for (const auto& [placing, rounding, length, scale, expected] : cases) {
    Sketch g;
    g.spec.opset = 19;
    const Graph graph =
        g.Build(g.Add("Resize", {"x", "", g.Constant(TensorOf<float>({scale}, {1}))},
                      {{"coordinate_transformation_mode", placing}, {"nearest_mode", rounding}}))
            .value();
    std::vector<float> x(length);
    std::iota(x.begin(), x.end(), 0.0F);
    EXPECT_THAT(ValuesOf(graph.Run({TensorOf(x, {length}).view()}, 0, pool).value()[0]),
                testing::ElementsAreArray(expected))
        << placing << " " << rounding;
  }
}

TEST(GraphTest, ALongSignalNeedsLittleMemoryAndIsRefusedBeforeItsWork) {
  Sketch g;
  Random random(1);
  const auto weight = [&](const Shape& shape) {
    return g.Constant(TensorOf(random.Gaussians(ElementsOf(shape), 0.1F), shape));
  };
  const std::string wide =
      g.Add("ConvTranspose", {"x", weight({1, 16, 8})}, {{"strides", std::vector<int64_t>{8}}});
  const std::string late =
      g.Add("Conv", {wide, weight({16, 16, 3})}, {{"pads", std::vector<int64_t>{0, 2}}});
  const Graph graph = g.Build(g.Add("Conv", {g.Add("Add", {wide, late}), weight({1, 16, 8})},
                                    {{"strides", std::vector<int64_t>{8}}}))
                          .value();
  const Tensor x = Tensor::Zeros(DType::kF32, {1, 1, 30'000});
  ThreadPool pool(1);
  // Each of the three wide signals is 15 MB.
  EXPECT_TRUE(graph.Run({x.view()}, 0, pool, {.scratch_bytes = 4'000'000}).ok());
  EXPECT_EXHAUSTED(graph.Run({x.view()}, 0, pool, {.multiply_adds = 50'000'000}), "multiply-adds");
  EXPECT_EXHAUSTED(graph.Run({x.view()}, 0, pool, {.output_bytes = 119'999}), "bytes of output");
}

// Eight branches of norms and convolutions are summed. The file interleaves their nodes.
TEST(GraphTest, NormsOverTimeHoldOnlyAFewWholeSignals) {
  Sketch g;
  Random random(2);
  const auto conv = [&](const std::string& x, int64_t inputs) {
    return g.Add("Conv",
                 {x, g.Constant(TensorOf(random.Gaussians(16 * inputs, 0.3F), {16, inputs, 1}))});
  };
  const std::string ones = g.Constant(TensorOf(std::vector<float>(16, 1), {16}));
  std::vector<std::string> branches(8);
  for (std::string& x : branches) x = conv("x", 1);
  for (int layer = 0; layer < 2; ++layer) {
    for (std::string& x : branches) x = g.Add("InstanceNormalization", {x, ones, ones});
    for (std::string& x : branches) x = conv(x, 16);
  }
  std::string sum = branches[0];
  for (size_t i = 1; i < branches.size(); ++i) sum = g.Add("Add", {sum, branches[i]});
  const Graph graph = g.Build(sum).value();
  constexpr int64_t kSignalBytes = 16 * 16'000 * sizeof(float);
  const Tensor x = Tensor::Zeros(DType::kF32, {1, 1, 16'000});
  ThreadPool pool(1);
  const auto with_signals = [&](int64_t count) {
    return graph.Run({x.view()}, 0, pool,
                     {.scratch_bytes = count * kSignalBytes / Workspace::kWholeSignalsAllowance});
  };
  EXPECT_TRUE(with_signals(5).ok());
  EXPECT_EXHAUSTED(with_signals(2), "bytes of scratch");
}

// Adds operators with arguments that are often right, and otherwise wrong in every way.
class GraphFuzzer {
 public:
  explicit GraphFuzzer(unsigned seed) : random_(seed) {}

  Shape AnyShape() {
    Shape shape(random_.Int(0, 2) > 0 ? 3 : random_.Int(0, 4));
    for (int64_t& length : shape) length = random_.Int(0, 15) == 0 ? 0 : random_.Int(1, 3);
    return shape;
  }
  Tensor AnyTensor(DType dtype, const Shape& shape) {
    std::vector<int64_t> values = AnyList(ElementsOf(shape));
    if (dtype == DType::kI64) return TensorOf(values, shape);
    if (dtype == DType::kF32)
      return TensorOf(std::vector<float>(values.begin(), values.end()), shape);
    Tensor flags = Tensor::Zeros(DType::kBool, shape);
    for (char& flag : flags.bytes) flag = static_cast<char>(random_.Int(0, 1));
    return flags;
  }

  std::string AddAny(Sketch& g, const TableRow& row, const std::string& latest) {
    std::vector<std::string> inputs = {};
    for (const char letter : absl::StrCat(absl::StripSuffix(row.inputs, "+"),
                                          absl::EndsWith(row.inputs, "+") ? "A" : "")) {
      if (absl::ascii_islower(letter) && random_.Int(0, 1) == 0) break;
      const bool integers = absl::StrContains("ILil", letter);
      const Shape shape = integers && random_.Int(0, 3) > 0
                              ? Shape{random_.Int(0, 3) == 0 ? 6 : random_.Int(1, 3)}
                              : AnyShape();
      const DType dtype = integers ? DType::kI64 : letter == 'B' ? DType::kBool : DType::kF32;
      const bool reuses = dtype == DType::kF32 && (inputs.empty() || random_.Int(0, 2) == 0);
      inputs.push_back(reuses ? latest : g.Constant(AnyTensor(dtype, shape)));
    }
    const auto [name, length] = kAttributes[random_.Int(0, std::size(kAttributes) - 1)];
    std::map<std::string, Attribute> attributes;
    attributes[name] = length == 0 ? Attribute(AnyList(1)[0]) : Attribute(AnyList(length));
    if (random_.Int(0, 1) == 0) attributes = {};
    return g.Add(row.op, inputs, attributes);
  }

  Random& random() { return random_; }

 private:
  static constexpr std::pair<const char*, int> kAttributes[] = {
      {"axis", 0},         {"axis", 0},           {"axis", 0},  {"to", 0},
      {"keepdims", 0},     {"batch_dims", 0},     {"group", 0}, {"start", 0},
      {"strides", 1},      {"dilations", 1},      {"pads", 2},  {"perm", 3},
      {"output_shape", 1}, {"output_padding", 1}, {"axes", 1}};

  std::vector<int64_t> AnyList(int64_t count) {
    constexpr int64_t kExtremes[] = {INT64_MIN, INT64_MAX, int64_t{1} << 32, -(int64_t{1} << 40),
                                     1 << 20};
    std::vector<int64_t> values(count);
    for (int64_t& value : values)
      value = random_.Int(0, 19) == 0 ? kExtremes[random_.Int(0, 4)]
                                      : random_.Int(random_.Int(0, 3) == 0 ? -2 : 0, 2);
    return values;
  }

  Random random_;
};

// An operator that runs without an error is kept, for the next to build on. The sanitizers catch
// any bad access on the way.
TEST(GraphTest, AnyOperatorsEitherRunOrAreRefused) {
  ThreadPool pool(2);
  const Limits limits = {1 << 20, 4 << 20, 1 << 26};
  std::set<std::string> ran;
  for (unsigned seed = 0; seed < 150; ++seed) {
    GraphFuzzer fuzzer(seed);
    const Tensor x = fuzzer.AnyTensor(DType::kF32, fuzzer.AnyShape());
    Sketch kept;
    std::string latest = "x";
    for (int step = 0; step < 60; ++step) {
      const TableRow& row =
          OperatorTable()[fuzzer.random().Int(0, std::ssize(OperatorTable()) - 1)];
      Sketch g = kept;
      const std::string result = fuzzer.AddAny(g, row, latest);
      const absl::StatusOr<Graph> graph = g.Build(result);
      const auto outputs = graph.ok() ? graph->Run({x.view()}, 1, pool, limits) : graph.status();
      if (!outputs.ok()) continue;
      ran.insert(row.op);
      const Tensor& y = outputs->front();
      ASSERT_TRUE(y.view().Validate().ok() && y.dtype == graph->outputs()[0].dtype)
          << row.op << ", seed " << seed;
      if (y.dtype != DType::kF32 || y.bytes.size() > 1000) continue;
      kept = std::move(g);
      latest = result;
    }
  }
  EXPECT_GT(ran.size(), OperatorTable().size() * 4 / 5);
}

}  // namespace
}  // namespace lanewise::graph
