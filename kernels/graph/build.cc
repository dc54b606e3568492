// From a graph's description to its instructions, in one pass over the operators in their order.
#include <malloc.h>

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <unordered_map>

#include "absl/strings/str_join.h"
#include "kernels/base/memory_meter.h"
#include "kernels/base/quote.h"
#include "kernels/graph/graph.h"
#include "kernels/graph/nodes/table.h"
#include "kernels/graph/order.h"
#include "kernels/graph/patterns.h"
#include "kernels/runtime/float_mode.h"

namespace lanewise::graph {
namespace {

// Constants up to this size are shared if they are equal, and stay for patterns to look at.
constexpr size_t kSmallConstantBytes = 128;
// What may be spent on working out constants. Whatever is beyond these is left to each call.
constexpr int64_t kMostFoldedBytes = int64_t{1} << 30;
constexpr int64_t kMostFoldingWork = int64_t{1} << 35;
// How much of the weights may be freed before that memory is given back to the system.
constexpr int64_t kMostFreedBytes = int64_t{4} << 20;

std::string KeyOf(const Tensor& tensor) {
  return absl::StrCat(DTypeName(tensor.dtype), ShapeString(tensor.shape), tensor.bytes);
}

// Equal for operators that give equal results.
std::string KeyOf(const Wiring& wiring) {
  std::string key = absl::StrCat(wiring.spec.op, " ", wiring.spec.outputs.size(), " ",
                                 absl::StrJoin(wiring.inputs, ","));
  for (const auto& [name, attribute] : wiring.spec.attributes) {
    std::string text;
    if (const auto* whole = std::get_if<int64_t>(&attribute)) text = absl::StrCat(*whole);
    if (const auto* real = std::get_if<float>(&attribute))
      text = absl::StrCat(std::bit_cast<uint32_t>(*real));
    if (const auto* words = std::get_if<std::string>(&attribute)) text = *words;
    if (const auto* list = std::get_if<std::vector<int64_t>>(&attribute))
      text = absl::StrJoin(*list, ",");
    if (const auto* tensor = std::get_if<Tensor>(&attribute)) text = KeyOf(*tensor);
    absl::StrAppend(&key, " ", name.size(), ":", name, attribute.index(), " ", text.size(), ":",
                    text);
  }
  return key;
}

}  // namespace

class Builder {
 public:
  Builder(GraphSpec& spec, Isa isa) : spec_(spec) { graph_.isa_ = isa; }

  absl::StatusOr<Graph> Build() {
    if (spec_.opset < GraphSpec::kOldestOpset || spec_.opset > GraphSpec::kNewestOpset) {
      return absl::UnimplementedError(absl::StrCat("has opset ", spec_.opset, ", expected ",
                                                   GraphSpec::kOldestOpset, " to ",
                                                   GraphSpec::kNewestOpset));
    }
    LANEWISE_RETURN_IF_ERROR(PutInOrder(spec_));
    LANEWISE_RETURN_IF_ERROR(AddGivenValues());
    for (OperatorSpec& op : spec_.operators) LANEWISE_RETURN_IF_ERROR(AddOperator(std::move(op)));
    LANEWISE_RETURN_IF_ERROR(AddOutputs());
    if (!lacks_.empty()) return Refusal();
    DropUnused();
    Renumber();
    return std::move(graph_);
  }

 private:
  int NewId(std::optional<DType> dtype) {
    graph_.values_.push_back({dtype.value_or(DType::kF32)});
    typed_.push_back(dtype.has_value());
    makers_.push_back(nullptr);
    return static_cast<int>(typed_.size()) - 1;
  }

  int ConstantId(Tensor tensor) {
    const bool small = tensor.bytes.size() <= kSmallConstantBytes;
    const std::string key = small ? KeyOf(tensor) : "";
    if (const auto found = small_constants_.find(key); found != small_constants_.end())
      return found->second;
    const int id = NewId(tensor.dtype);
    // A short string keeps its bytes inside itself, where they may not be aligned.
    tensor.bytes.reserve(std::max(tensor.bytes.size(), kSmallConstantBytes));
    const auto bytes = std::make_shared<std::string>(std::move(tensor.bytes));
    graph_.values_[id] = {tensor.dtype, tensor.shape, {bytes, bytes->data()}};
    if (small) small_constants_[key] = id;
    return id;
  }

  absl::Status AddGivenValues() {
    for (const OperatorSpec& op : spec_.operators) {
      for (const std::string& name : op.inputs) ++readers_left_[name];
    }
    for (const ValueSpec& output : spec_.outputs) ++readers_left_[output.name];
    graph_.inputs_ = spec_.inputs;
    for (const ValueSpec& input : spec_.inputs) {
      if (!input.dtype && !spec_.lacking_types.contains(input.name))
        return Invalid("the input ", Quote(input.name), " has no type");
      if (input.shape)
        LANEWISE_RETURN_IF_ERROR(InContext(Quote(input.name), CheckRank(std::ssize(*input.shape))));
      ids_[input.name] = NewId(input.dtype);
    }
    for (const auto& [name, type] : spec_.lacking_types) {
      const bool is_input = !ids_.emplace(name, NewId(std::nullopt)).second;
      if (is_input || readers_left_.contains(name)) ++lacks_["the type " + type];
    }
    for (NamedTensor& constant : spec_.constants) {
      LANEWISE_RETURN_IF_ERROR(InContext(Quote(constant.name), constant.tensor.view().Validate()));
      LANEWISE_RETURN_IF_ERROR(
          InContext(Quote(constant.name), ByteSize(DType::kI64, constant.tensor.shape).status()));
      if (readers_left_.contains(constant.name))
        ids_[constant.name] = ConstantId(std::move(constant.tensor));
    }
    spec_.constants = {};
    return absl::OkStatus();
  }

  absl::Status AddOperator(OperatorSpec spec) {
    Wiring& wiring = wirings_.emplace_back(Wiring{std::move(spec)});
    for (const std::string& name : wiring.spec.inputs)
      wiring.inputs.push_back(name.empty() ? kLeftOut : ids_.at(name));
    const std::string label = LabelOf(wiring.spec);
    if (lacks_.empty()) ApplyPatterns({graph_.values_, makers_, graph_.inputs_}, wiring);
    const std::string key = KeyOf(wiring);
    const auto twin = results_.find(key);
    std::vector<int> outputs;
    if (twin != results_.end()) {
      outputs = twin->second;
    } else {
      LANEWISE_ASSIGN_OR_RETURN(outputs, Make(wiring, label, key));
    }
    for (size_t i = 0; i < outputs.size(); ++i) ids_[wiring.spec.outputs[i]] = outputs[i];

    // Weights that have been packed or folded go at once, so that a load needs little spare memory.
    for (const std::string& name : wiring.spec.inputs) {
      if (name.empty() || --readers_left_[name] > 0) continue;
      const int id = ids_.at(name);
      Value& value = graph_.values_[id];
      if (!read_in_calls_.contains(id) && value.data != nullptr &&
          value.view().bytes.size() > kSmallConstantBytes) {
        freed_bytes_ += std::ssize(value.view().bytes);
        value.data = nullptr;
      }
    }
    // Packed weights have mappings of their own, and so never reuse what malloc holds.
    if (freed_bytes_ > kMostFreedBytes) {
      malloc_trim(0);
      freed_bytes_ = 0;
    }
    return absl::OkStatus();
  }

  // Gives the numbers of the operator's results.
  absl::StatusOr<std::vector<int>> Make(const Wiring& wiring, const std::string& label,
                                        const std::string& key) {
    std::vector<std::optional<Setup::Input>> inputs;
    bool typed = true;
    for (const int id : wiring.inputs) {
      inputs.emplace_back();
      if (id == kLeftOut) continue;
      const Value& value = graph_.values_[id];
      inputs.back() = {value.dtype, value.data != nullptr ? &value : nullptr};
      typed = typed && typed_[id];
    }
    Setup setup(wiring.spec, spec_.opset, graph_.isa_, std::move(inputs));
    const TableRow* row = FindOperator(wiring.spec.op, wiring.from_pattern);
    Instruction instruction = {.label = label, .inputs = wiring.inputs};
    std::vector<std::string> lacks;
    if (row == nullptr) {
      lacks = {""};
    } else {
      LANEWISE_RETURN_IF_ERROR(
          InContext(label, CheckCounts(*row, wiring.spec, setup, wiring.inputs.size())));
      // A type that follows from something lacking is only a guess, and is not held against it.
      if (typed) CheckTypes(*row, wiring.inputs.size(), setup);
      LANEWISE_ASSIGN_OR_RETURN(instruction.op, InContext(label, row->make(setup)));
      lacks = setup.TakeLacks();
    }
    for (const std::string& lack : lacks)
      ++lacks_[absl::StrCat(QuoteIfOdd(wiring.spec.op), lack.empty() ? "" : " with ", lack)];
    for (const DType dtype : setup.output_types)
      instruction.outputs.push_back(
          NewId(typed && row != nullptr ? std::optional(dtype) : std::nullopt));
    if (!lacks.empty() || !typed) return instruction.outputs;

    instruction.inputs.resize(std::min(instruction.inputs.size(), instruction.op.packed_from));
    if (instruction.op.random) instruction.random_stream = ++random_operators_;
    LANEWISE_ASSIGN_OR_RETURN(const bool folded, Fold(instruction));
    std::vector<int> outputs = instruction.outputs;
    // A large constant is freed after its last reader by name, so it must have only one name.
    const auto is_large = [&](int id) {
      return graph_.values_[id].view().bytes.size() > kSmallConstantBytes;
    };
    if (!instruction.op.random &&
        !(folded && std::any_of(outputs.begin(), outputs.end(), is_large)))
      results_[key] = outputs;
    if (folded) return outputs;
    for (const int id : outputs) makers_[id] = &wiring;
    for (const int id : instruction.inputs) {
      read_in_calls_.insert(id);
      // An error about an input's values should name that input.
      if (id != kLeftOut && id < std::ssize(graph_.inputs_))
        instruction.label = absl::StrCat(QuoteIfOdd(graph_.inputs_[id].name), ": ", label);
    }
    graph_.instructions_.push_back(std::move(instruction));
    return outputs;
  }

  // Runs an instruction now if all its inputs are constants, and makes its outputs constants too.
  absl::StatusOr<bool> Fold(Instruction& instruction) {
    const auto is_constant = [&](int id) {
      return id == kLeftOut || graph_.values_[id].data != nullptr;
    };
    if (instruction.op.random ||
        !std::all_of(instruction.inputs.begin(), instruction.inputs.end(), is_constant))
      return false;
    Instruction alone = {instruction.op, instruction.label};
    ThreadPool pool(1);
    const Limits limits = {.scratch_bytes = kMostFoldedBytes - folded_bytes_,
                           .multiply_adds = kMostFoldingWork - folding_work_};
    Workspace workspace(graph_.isa_, pool, limits);
    Deferred deferred(workspace);
    std::vector<Value> values;
    const auto copy = [&](int id) {
      if (id == kLeftOut) return id;
      values.push_back(graph_.values_[id]);
      return static_cast<int>(values.size()) - 1;
    };
    for (const int id : instruction.inputs) alone.inputs.push_back(copy(id));
    for (const int id : instruction.outputs) alone.outputs.push_back(copy(id));
    absl::Status status = Execute(alone, values, 0, workspace, deferred);
    int64_t bytes = 0;
    for (const int id : alone.outputs) {
      if (status.ok()) status = deferred.MakePlain(values[id]);
      if (status.ok()) bytes += std::ssize(values[id].view().bytes);
    }
    folding_work_ = std::min(folding_work_ + workspace.spent(), kMostFoldingWork);
    if (absl::IsResourceExhausted(status) || bytes > limits.scratch_bytes) return false;
    LANEWISE_RETURN_IF_ERROR(status);
    LANEWISE_RETURN_IF_ERROR(ScopedMemoryMeter::Charge(bytes));
    folded_bytes_ += bytes;
    for (size_t i = 0; i < alone.outputs.size(); ++i) {
      const Value& value = values[alone.outputs[i]];
      instruction.outputs[i] =
          ConstantId({value.dtype, value.shape, std::string(value.view().bytes)});
    }
    return true;
  }

  absl::Status AddOutputs() {
    std::set<std::string> names;
    for (ValueSpec& output : spec_.outputs) {
      if (!names.insert(output.name).second)
        return Invalid("has two outputs called ", Quote(output.name));
      const int id = graph_.output_values_.emplace_back(ids_.at(output.name));
      const DType dtype = graph_.values_[id].dtype;
      if (lacks_.empty() && output.dtype && output.dtype != dtype) {
        return Invalid("declares the output ", Quote(output.name), " as ", DTypeName(*output.dtype),
                       ", but computes it as ", DTypeName(dtype));
      }
      output.dtype = dtype;
      graph_.outputs_.push_back(std::move(output));
    }
    return absl::OkStatus();
  }

  absl::Status Refusal() const {
    // A status must fit in gRPC's metadata.
    constexpr size_t kMostBytes = 4000;
    std::string list;
    size_t listed = 0;
    for (const auto& [lack, count] : lacks_) {
      if (list.size() > kMostBytes) break;
      absl::StrAppend(&list, listed++ == 0 ? "" : "; ", lack,
                      count > 1 ? absl::StrCat(" (", count, " times)") : "");
    }
    if (listed < lacks_.size()) absl::StrAppend(&list, "; and ", lacks_.size() - listed, " more");
    return absl::UnimplementedError("needs what Lanewise lacks: " + list);
  }

  // Going backwards, the first instruction met that reads a value's elements is its last use.
  void DropUnused() {
    std::vector<bool> needed(typed_.size());
    std::vector<bool> read_later(typed_.size());
    for (const int id : graph_.output_values_) needed[id] = read_later[id] = true;
    std::vector<Instruction> kept;
    for (; !graph_.instructions_.empty(); graph_.instructions_.pop_back()) {
      Instruction& next = graph_.instructions_.back();
      if (std::none_of(next.outputs.begin(), next.outputs.end(),
                       [&](int id) { return needed[id]; }))
        continue;
      for (const int id : next.outputs) {
        if (!read_later[id]) next.last_uses.push_back(id);
      }
      for (const int id : next.inputs) {
        if (id == kLeftOut) continue;
        needed[id] = true;
        if (next.op.reads_only_shapes || read_later[id]) continue;
        read_later[id] = true;
        next.last_uses.push_back(id);
      }
      kept.push_back(std::move(next));
    }
    graph_.instructions_.assign(std::make_move_iterator(kept.rbegin()),
                                std::make_move_iterator(kept.rend()));
    for (size_t id = 0; id < needed.size(); ++id) {
      if (!read_later[id]) graph_.values_[id].data = nullptr;
    }
  }

  // Each call copies the values, so only those that are still in use keep a number.
  void Renumber() {
    std::vector<Value> values;
    std::vector<int> numbers(typed_.size(), kLeftOut);
    const auto renumber = [&](int& id) {
      if (id == kLeftOut) return;
      if (numbers[id] == kLeftOut) {
        numbers[id] = static_cast<int>(values.size());
        values.push_back(std::move(graph_.values_[id]));
      }
      id = numbers[id];
    };
    for (int input = 0; input < std::ssize(graph_.inputs_); ++input) {
      int id = input;
      renumber(id);
    }
    for (Instruction& instruction : graph_.instructions_) {
      for (auto* ids : {&instruction.inputs, &instruction.outputs, &instruction.last_uses})
        std::for_each(ids->begin(), ids->end(), renumber);
    }
    std::for_each(graph_.output_values_.begin(), graph_.output_values_.end(), renumber);
    graph_.values_ = std::move(values);
  }

  GraphSpec& spec_;
  Graph graph_;
  std::unordered_map<std::string, int> ids_;           // By name.
  std::unordered_map<std::string, int> readers_left_;  // The same.
  std::unordered_map<std::string, int> small_constants_;
  std::unordered_map<std::string, std::vector<int>> results_;  // Of each different operator.
  std::deque<Wiring> wirings_;
  // By value.
  std::vector<bool> typed_;
  std::vector<const Wiring*> makers_;
  std::set<int> read_in_calls_;
  std::map<std::string, int> lacks_;  // With how often each was met.
  uint64_t random_operators_ = 0;
  int64_t folded_bytes_ = 0;
  int64_t freed_bytes_ = 0;
  int64_t folding_work_ = 0;
};

absl::StatusOr<Graph> Graph::Build(GraphSpec spec, Isa isa) {
  const ScopedIeeeMode mode;
  LANEWISE_RETURN_IF_ERROR(CheckSupported(isa));
  return Builder(spec, isa).Build();
}

}  // namespace lanewise::graph
