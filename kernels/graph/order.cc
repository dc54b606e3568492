// Checks how a graph's operators are wired, and sorts them into an order in which they can run.
#include <algorithm>
#include <functional>
#include <queue>
#include <unordered_map>

#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "kernels/graph/build.h"

namespace lanewise::graph {
namespace {

constexpr int kGiven = -1;

// By a value's name: the operator that makes it, or kGiven for an input or a constant.
using Makers = std::unordered_map<std::string, int>;

absl::Status CheckAtMost(size_t count, int most, const char* what) {
  if (count <= static_cast<size_t>(most)) return absl::OkStatus();
  return Invalid("has ", count, " ", what, ", and the limit is ", most);
}

absl::StatusOr<Makers> FindMakers(const GraphSpec& spec) {
  Makers makers;
  const auto add = [&](const std::string& name, int maker) {
    if (!name.empty() && makers.emplace(name, maker).second) return absl::OkStatus();
    return name.empty() ? Invalid("has an input or a constant with no name")
                        : Invalid("defines the value ", Quote(name), " twice");
  };
  for (const ValueSpec& input : spec.inputs) LANEWISE_RETURN_IF_ERROR(add(input.name, kGiven));
  for (const NamedTensor& constant : spec.constants)
    LANEWISE_RETURN_IF_ERROR(add(constant.name, kGiven));
  for (int i = 0; i < std::ssize(spec.operators); ++i) {
    const OperatorSpec& op = spec.operators[i];
    LANEWISE_RETURN_IF_ERROR(
        InContext(LabelOf(op), CheckAtMost(std::max(op.inputs.size(), op.outputs.size()),
                                           GraphSpec::kMaxOperands, "inputs or outputs")));
    for (const std::string& name : op.outputs) {
      if (!name.empty()) LANEWISE_RETURN_IF_ERROR(add(name, i));
    }
  }
  for (const auto& [name, type] : spec.lacking_types) makers.emplace(name, kGiven);
  return makers;
}

// For each operator: the operators whose results it reads.
using Needs = std::vector<std::vector<int>>;

// Orders the operators in `stack`, and all that they need, so that each comes straight after those
// that it needs. Of these, the one with the longest chain of operators behind it goes first.
// `order` is any valid order.
std::vector<int> DepthFirst(const std::vector<int>& order, Needs before, std::vector<int> stack) {
  std::vector<int> depths(before.size());
  for (const int i : order) {
    std::reverse(before[i].begin(), before[i].end());
    std::stable_sort(before[i].begin(), before[i].end(),
                     [&](int a, int b) { return depths[a] < depths[b]; });
    if (!before[i].empty()) depths[i] = depths[before[i].back()] + 1;
  }
  std::vector<int> result;
  std::vector<bool> placed(before.size());
  while (!stack.empty()) {
    const int next = stack.back();
    if (!before[next].empty()) {
      stack.push_back(before[next].back());
      before[next].pop_back();
      continue;
    }
    if (!placed[next]) result.push_back(next);
    placed[next] = true;
    stack.pop_back();
  }
  return result;
}

// How many operators come straight after one that they need.
int64_t CloseFollowers(const std::vector<int>& order, const Needs& before) {
  int64_t count = 0;
  for (size_t place = 1; place < order.size(); ++place) {
    const std::vector<int>& needs = before[order[place]];
    count += std::find(needs.begin(), needs.end(), order[place - 1]) != needs.end() ? 1 : 0;
  }
  return count;
}

}  // namespace

const std::string& NameOf(const OperatorSpec& spec) {
  return spec.name.empty() && !spec.outputs.empty() ? spec.outputs[0] : spec.name;
}

std::string LabelOf(const OperatorSpec& spec) {
  return absl::StrCat(QuoteIfOdd(spec.op), " ", Quote(NameOf(spec)));
}

absl::Status PutInOrder(GraphSpec& spec) {
  LANEWISE_RETURN_IF_ERROR(CheckAtMost(spec.operators.size(), GraphSpec::kMaxOperators, "nodes"));
  LANEWISE_RETURN_IF_ERROR(CheckAtMost(spec.inputs.size(), GraphSpec::kMaxInputs, "inputs"));
  LANEWISE_RETURN_IF_ERROR(CheckAtMost(spec.outputs.size(), GraphSpec::kMaxInputs, "outputs"));
  if (spec.outputs.empty()) return Invalid("has no outputs");
  LANEWISE_ASSIGN_OR_RETURN(const Makers makers, FindMakers(spec));
  const auto count = static_cast<int>(spec.operators.size());
  Needs before(count);
  std::vector<std::vector<int>> after(count);
  for (int i = 0; i < count; ++i) {
    for (const std::string& name : spec.operators[i].inputs) {
      if (name.empty()) continue;
      const auto found = makers.find(name);
      if (found == makers.end())
        return Invalid(LabelOf(spec.operators[i]), ": reads ", Quote(name),
                       ", which nothing makes");
      if (found->second == kGiven) continue;
      before[i].push_back(found->second);
      after[found->second].push_back(i);
    }
  }

  std::vector<size_t> waiting(count);
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int i = 0; i < count; ++i) {
    if ((waiting[i] = before[i].size()) == 0) ready.push(i);
  }
  std::vector<int> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const int next : after[order.back()]) {
      if (--waiting[next] == 0) ready.push(next);
    }
  }
  if (std::ssize(order) < count) {
    // Find an operator to name in the error. Going back far enough through operators that still
    // wait must end inside a cycle.
    const auto waits = [&](int i) { return waiting[i] > 0; };
    int at = 0;
    while (!waits(at)) ++at;
    for (int i = 0; i < count; ++i) at = *std::find_if(before[at].begin(), before[at].end(), waits);
    return Invalid("has a cycle: ", LabelOf(spec.operators[at]), " depends on its own result");
  }

  std::vector<int> output_makers;
  for (const ValueSpec& output : spec.outputs) {
    const auto found = makers.find(output.name);
    if (found == makers.end())
      return Invalid("has the output ", Quote(output.name), ", which nothing makes");
    if (found->second != kGiven) output_makers.push_back(found->second);
  }
  const std::vector<int> by_need = DepthFirst(order, before, std::move(output_makers));
  std::vector<bool> needed(count);
  for (const int i : by_need) needed[i] = true;
  std::erase_if(order, [&](int i) { return !needed[i]; });
  // Some tools sort a file's nodes by their depth, so that its parallel branches take turns. Then
  // all the branches' values would be held at once, and no node would follow the one that could
  // absorb it. Such a file is reordered.
  if (3 * CloseFollowers(order, before) < 2 * CloseFollowers(by_need, before)) order = by_need;
  std::vector<OperatorSpec> ordered;
  ordered.reserve(order.size());
  for (const int i : order) ordered.push_back(std::move(spec.operators[i]));
  spec.operators = std::move(ordered);
  return absl::OkStatus();
}

}  // namespace lanewise::graph
