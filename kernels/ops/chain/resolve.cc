// Looks up the values that a chain's steps name, and wires the steps' nodes into a region.
#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "kernels/ops/chain/program.h"

namespace lanewise::chain {
namespace {

constexpr size_t kMaxNameBytes = 64;

absl::Status CheckName(const std::string& name) {
  const auto plain = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '.'; };
  if (!name.empty() && name.size() <= kMaxNameBytes && std::all_of(name.begin(), name.end(), plain))
    return absl::OkStatus();
  return Invalid("name: got ", Quote(name), ", expected 1 to ", kMaxNameBytes,
                 " letters, digits, underscores or dots");
}

// Works out the channels of x by following it to the first step that has weights. On the way, only
// a gate of two halves changes the width.
std::optional<int64_t> ImpliedWidth(const std::vector<ChainStep>& steps) {
  // By name: how many times narrower than x a value is, or 0 if its width says nothing about x. The
  // name "" stands for the latest result.
  std::map<std::string, int64_t> shrunk = {{"x", 1}, {"", 1}};
  for (const ChainStep& step : steps) {
    int64_t times = shrunk[step.input];
    const std::optional<int64_t> width = WidthFor(step.op);
    if (width && times > 0) return SaturatingProduct({*width, times});
    if (std::holds_alternative<ReduceOp>(step.op) || std::holds_alternative<MatmulStep>(step.op))
      times = 0;
    if (std::holds_alternative<GateStep>(step.op) && step.operand.empty())
      times = SaturatingProduct({times, 2});
    shrunk[""] = times;
    for (const std::string& name : step.names) shrunk[name] = times;
  }
  return std::nullopt;
}

class Resolver {
 public:
  explicit Resolver(const ChainOptions& options) : program_{.options = options} {}

  absl::Status AddInput(const std::string& name, int64_t width) {
    LANEWISE_RETURN_IF_ERROR(CheckName(name));
    if (name == "state" || !named_.emplace(name, program_.region.AddInput()).second)
      return Invalid("name: another input is called ", Quote(name));
    if (width < 1 || width > ChainOptions::kMaxWidth)
      return Invalid("width: got ", width, ", expected 1 to ", ChainOptions::kMaxWidth);
    program_.shapes.push_back({.length = {1, 0}, .width = Extent::Fixed(width)});
    return absl::OkStatus();
  }

  absl::Status AddStep(ChainStep& step, bool last) {
    program_.picks = std::holds_alternative<Heads>(step.op);
    if (program_.picks && !last)
      return Invalid("heads: give indices, so they can only be the last step");
    graph::SignalIds inputs = {latest_};
    if (!step.input.empty()) {
      LANEWISE_ASSIGN_OR_RETURN(inputs[0], InContext("input", Find(step.input)));
    }
    if (!step.operand.empty()) {
      LANEWISE_ASSIGN_OR_RETURN(inputs.emplace_back(),
                                InContext(OperandKeyOf(step.op), Find(step.operand)));
    }
    std::vector<ValueShape>& shapes = program_.shapes;
    LANEWISE_ASSIGN_OR_RETURN(LoweredStep lowered,
                              Lower(std::move(step.op), shapes[inputs[0]],
                                    inputs.size() > 1 ? &shapes[inputs[1]] : nullptr));
    program_.convolves |= !program_.picks && lowered.node->reach() == graph::Reach::kWindow;
    shapes.push_back(lowered.result);
    latest_ = program_.region.Add(std::move(lowered.node), inputs,
                                  program_.labels.emplace_back(step.label));
    for (const std::string& name : step.names) {
      LANEWISE_RETURN_IF_ERROR(CheckName(name));
      named_[name] = latest_;
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Program> Finish() && {
    const bool picks = program_.picks;
    std::set<std::string> taken = {"state", picks ? "index" : "y"};
    if (picks) taken.insert("score");
    std::vector<int> outputs = {latest_};
    for (const std::string& name : program_.options.outputs) {
      LANEWISE_ASSIGN_OR_RETURN(const int value, InContext("outputs", Find(name)));
      if (!taken.insert(name).second)
        return Invalid("outputs: another output is called ", Quote(name));
      if (picks && value == latest_)
        return Invalid("outputs: ", Quote(name), " is the heads' result, which is called index");
      outputs.push_back(value);
    }
    program_.region.Plan(std::move(outputs));
    return std::move(program_);
  }

 private:
  absl::StatusOr<int> Find(const std::string& name) const {
    const auto found = named_.find(name);
    if (found != named_.end()) return found->second;
    return Invalid("got ", Quote(name), ", expected x, an input or the name of an earlier step");
  }

  Program program_;
  std::map<std::string, int> named_;
  int latest_ = 0;  // The result of the step before, or x.
};

absl::Status CheckCount(const char* key, size_t count, size_t least, size_t most) {
  if (count >= least && count <= most) return absl::OkStatus();
  return Invalid(key, ": got ", count, ", expected ", least, " to ", most);
}

}  // namespace

absl::StatusOr<Program> Resolve(std::vector<ChainStep> steps, const ChainOptions& options) {
  LANEWISE_RETURN_IF_ERROR(CheckCount("steps", steps.size(), 1, ChainOptions::kMaxSteps));
  LANEWISE_RETURN_IF_ERROR(
      CheckCount("inputs", options.inputs.size(), 0, ChainOptions::kMaxExtraValues));
  LANEWISE_RETURN_IF_ERROR(
      CheckCount("outputs", options.outputs.size(), 0, ChainOptions::kMaxExtraValues));
  const std::optional<int64_t> width = options.width ? options.width : ImpliedWidth(steps);
  if (!width) return Invalid("width: missing, and no step's weights imply the channels of x");

  Resolver resolver(options);
  LANEWISE_RETURN_IF_ERROR(resolver.AddInput("x", *width));
  for (size_t i = 0; i < options.inputs.size(); ++i) {
    const ChainOptions::Input& input = options.inputs[i];
    LANEWISE_RETURN_IF_ERROR(
        InContext(absl::StrCat("inputs[", i, "]"), resolver.AddInput(input.name, input.width)));
  }
  for (size_t i = 0; i < steps.size(); ++i) {
    ChainStep& step = steps[i];
    if (step.label.empty()) step.label = absl::StrCat("steps[", i, "]");
    LANEWISE_RETURN_IF_ERROR(InContext(step.label, resolver.AddStep(step, i + 1 == steps.size())));
  }
  return std::move(resolver).Finish();
}

}  // namespace lanewise::chain
