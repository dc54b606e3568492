#include "server/models/onnx/model.h"

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "kernels/base/quote.h"
#include "kernels/base/sampling.h"
#include "kernels/graph/graph.h"
#include "server/models/onnx/read.h"

namespace lanewise {
namespace {

std::vector<TensorSpec> SpecsOf(const std::vector<graph::ValueSpec>& values) {
  std::vector<TensorSpec> specs;
  for (const graph::ValueSpec& value : values) {
    TensorSpec& spec = specs.emplace_back(TensorSpec{value.name, value.dtype.value()});
    for (const auto& axis : value.shape.value_or(std::vector<graph::ValueSpec::Dimension>(1))) {
      spec.shape.push_back(axis.size);
      spec.axis_names.push_back(axis.name);
    }
  }
  return specs;
}

// Checks the names of a graph's inputs, outputs and axes, since they appear in listings, replies
// and errors.
absl::Status CheckPublicNames(const std::vector<graph::ValueSpec>& values) {
  constexpr size_t kMaxNameBytes = 256;
  for (TensorSpec& spec : SpecsOf(values)) {
    spec.axis_names.push_back(spec.name);
    for (const std::string& name : spec.axis_names) {
      if (name.size() > kMaxNameBytes || !IsUtf8(name) || absl::c_any_of(name, absl::ascii_iscntrl))
        return Invalid("has an input, output or axis called ", Quote(name), ", expected up to ",
                       kMaxNameBytes, " bytes of UTF-8 with no control characters");
    }
  }
  return absl::OkStatus();
}

// A text front end may keep its vocabulary in the file's metadata. Every listing carries these, so
// an entry that would take them past a bound is left out.
void AddMetadata(const graph::GraphSpec& spec, std::map<std::string, std::string>& properties) {
  constexpr size_t kMostBytes = 32 << 10;
  size_t bytes = 0;
  for (const auto& [key, value] : spec.metadata) {
    const std::string name = "metadata." + key;
    if (bytes + name.size() + value.size() > kMostBytes || !IsUtf8(key) || !IsUtf8(value)) continue;
    bytes += name.size() + value.size();
    properties[name] = value;
  }
}

// A call takes one pass, or one pass for each of its parts. The scheduler runs shorter calls
// between the slices of a pass.
class GraphModel : public Model {
 public:
  GraphModel(graph::Graph graph, std::map<std::string, std::string> properties)
      : Model({.op = "graph",
               .inputs = SpecsOf(graph.inputs()),
               .outputs = SpecsOf(graph.outputs()),
               .parameters = {"seed", "parts"},
               .weight_bytes = graph.bytes(),
               .properties = std::move(properties)}),
        graph_(std::move(graph)),
        random_(graph_.random()) {}

  absl::StatusOr<std::unique_ptr<Task>> Begin(const Call& call,
                                              const Engine& /*engine*/) const override {
    auto task = std::make_unique<GraphTask>();
    task->inputs = InputsOf(call);
    task->in_parts = call.parts;
    LANEWISE_ASSIGN_OR_RETURN(const std::optional<int64_t> seed, call.IntParameter("seed"));
    if (random_) task->seed = seed ? *seed : call.default_seed ? *call.default_seed : FreshSeed();
    return task;
  }

  // Calls never share a pass, so there is one task.
  absl::Status Advance(absl::Span<Task* const> tasks, const Engine& engine) const override {
    auto& task = static_cast<GraphTask&>(*tasks.front());
    graph::Graph::Started& started = task.started;
    if (started.outputs.empty()) {
      LANEWISE_ASSIGN_OR_RETURN(started, graph_.Start(task.inputs, task.seed.value_or(0),
                                                      task.in_parts, engine.pool, engine.limits));
    }
    if (started.parts != nullptr) {
      LANEWISE_ASSIGN_OR_RETURN(started.outputs[0],
                                started.parts->Next(engine.pool, engine.limits));
      task.more = !started.parts->done();
      task.held_bytes = started.parts->bytes();
      for (const Tensor& other : absl::MakeSpan(started.outputs).subspan(1))
        task.held_bytes += std::ssize(other.bytes);
    }
    std::vector<NamedTensor>& outputs = task.outputs.emplace();
    for (size_t i = 0; i < (task.more ? 1 : started.outputs.size()); ++i)
      outputs.push_back({graph_.outputs()[i].name, std::move(started.outputs[i])});
    return absl::OkStatus();
  }

  int64_t Work(const Call& call) const override { return graph_.Work(InputsOf(call)); }

 private:
  struct GraphTask : Task {
    std::vector<TensorView> inputs;
    bool in_parts = false;
    graph::Graph::Started started;
  };

  std::vector<TensorView> InputsOf(const Call& call) const {
    std::vector<TensorView> inputs;
    for (const graph::ValueSpec& input : graph_.inputs())
      inputs.push_back(call.Input(input.name).value());
    return inputs;
  }

  graph::Graph graph_;
  bool random_;
};

absl::StatusOr<std::unique_ptr<Model>> LoadGraph(const OnnxSource& source, TensorFinder& finder,
                                                 Isa isa) {
  LANEWISE_ASSIGN_OR_RETURN(graph::GraphSpec spec, ReadOnnx(source));
  finder.NoteMeaning("graph", DigestOf(spec));
  std::map<std::string, std::string> properties = {{"opset", absl::StrCat(spec.opset)},
                                                   {"nodes", absl::StrCat(spec.operators.size())}};
  AddMetadata(spec, properties);
  LANEWISE_ASSIGN_OR_RETURN(graph::Graph graph, graph::Graph::Build(std::move(spec), isa));
  LANEWISE_RETURN_IF_ERROR(CheckPublicNames(graph.inputs()));
  LANEWISE_RETURN_IF_ERROR(CheckPublicNames(graph.outputs()));
  properties.merge(VoicePropertiesOf(source));
  properties["random"] = graph.random() ? "true" : "false";
  return std::make_unique<GraphModel>(std::move(graph), std::move(properties));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Model>> LoadModel(const v1::GraphConfig& /*config*/,
                                                 TensorFinder& finder, const Engine& engine) {
  LANEWISE_ASSIGN_OR_RETURN(const OnnxSource source, InContext("graph", finder.onnx()));
  return InContext("graph: " + source.label(), LoadGraph(source, finder, engine.isa));
}

}  // namespace lanewise
