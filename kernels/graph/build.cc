// Graph::Build, which turns a graph's description into instructions. It takes the operators in
// order. For each one it applies the patterns, reuses an earlier equal operator if there is one,
// and runs it now if all its inputs are constants. build.h declares its helpers.
#include "kernels/graph/build.h"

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
#include "kernels/graph/nodes/branch.h"
#include "kernels/graph/nodes/table.h"
#include "kernels/runtime/float_mode.h"

namespace lanewise::graph {
namespace {

// Constants up to this size are stored once if they are equal, and are never freed during the
// build, so that patterns can read them.
constexpr size_t kSmallConstantBytes = 128;
// The memory and the work that may be spent on folding constants. Operators beyond these limits are
// run in each call instead.
constexpr int64_t kMostFoldedBytes = int64_t{1} << 30;
constexpr int64_t kMostFoldingWork = int64_t{1} << 35;
// Each time this many bytes of weights have been freed, malloc is asked to return them to the
// system.
constexpr int64_t kMostFreedBytes = int64_t{4} << 20;

std::string KeyOf(const Tensor& tensor) {
  return absl::StrCat(DTypeName(tensor.dtype), ShapeString(tensor.shape), tensor.bytes);
}

// A key that is equal for two operators if they have the same op, inputs and attributes, and so the
// same results.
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

// What the builder knows of a value, besides its type and any constant elements.
struct Facts {
  static constexpr int kNoInput = -1;
  static constexpr int kManyInputs = -2;

  // False if the value comes from an unsupported operator or type. Its own type is then a guess.
  bool typed;
  int source = kNoInput;  // The one input of the graph that it depends on, if there is just one.
  // For a value made in a branch of an If: the value that says whether the branch runs.
  int condition = kLeftOut;
  bool never_true = false;  // It is a condition that is known at load to be false in every call.
  bool folded = false;
  bool read_in_calls = false;
};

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
    if (!lacks_.empty()) return lacks_.Refusal();
    Prune(static_cast<int>(graph_.inputs_.size()), graph_.instructions_, graph_.values_,
          graph_.output_values_);
    return std::move(graph_);
  }

 private:
  int NewId(std::optional<DType> dtype) {
    graph_.values_.push_back({dtype.value_or(DType::kF32)});
    facts_.push_back({dtype.has_value()});
    makers_.push_back(nullptr);
    return static_cast<int>(facts_.size()) - 1;
  }

  int ConstantId(Tensor tensor) {
    const bool small = tensor.bytes.size() <= kSmallConstantBytes;
    const std::string key = small ? KeyOf(tensor) : "";
    if (const auto found = small_constants_.find(key); found != small_constants_.end())
      return found->second;
    const int id = NewId(tensor.dtype);
    // A short string keeps its bytes inside itself, where they may not be aligned. Reserving more
    // moves them to the heap.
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
      const int id = ids_[input.name] = NewId(input.dtype);
      facts_[id].source = id;
    }
    unreached_ = NewId(std::nullopt);
    for (const auto& [name, type] : spec_.lacking_types) {
      const bool is_input = !ids_.emplace(name, NewId(std::nullopt)).second;
      if (is_input || readers_left_.contains(name)) lacks_.AddType(type);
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

  // Whether a condition is true, if that is known at load. An operator with no condition always
  // runs.
  std::optional<bool> TruthOf(int id) const {
    if (id == kLeftOut || id == unreached_) return id == kLeftOut;
    const Value& value = graph_.values_[id];
    if (value.data == nullptr && facts_[id].never_true) return false;
    if (value.data == nullptr || value.dtype != DType::kBool || value.elements() != 1)
      return std::nullopt;
    return *value.as<uint8_t>() != 0;
  }

  int IdOf(const std::string& name) const { return name.empty() ? kLeftOut : ids_.at(name); }

  absl::Status AddOperator(OperatorSpec spec) {
    const std::vector<std::string> read = spec.inputs;
    int condition = kLeftOut;
    if (spec.conditional && !read.empty()) {
      condition = IdOf(read.back());
      spec.inputs.pop_back();
    }
    const std::optional<bool> runs = TruthOf(condition);
    if (runs.has_value()) condition = kLeftOut;
    const size_t count = spec.outputs.size();
    const bool picks = spec.op == "If" && spec.inputs.size() == 1 + 2 * count;
    if (!runs.value_or(true)) {
      for (const std::string& name : spec.outputs) ids_[name] = unreached_;
    } else if (const auto truth = picks ? TruthOf(IdOf(read[0])) : std::nullopt) {
      for (size_t i = 0; i < count; ++i) {
        const std::string& picked = read[1 + (*truth ? 0 : count) + i];
        LANEWISE_RETURN_IF_ERROR(
            AddInF32({"Identity", spec.name, {picked}, {spec.outputs[i]}}, condition));
      }
    } else {
      // A branch inside another runs on the And of both their conditions. If the inner one is a
      // false constant, the branch is dead, although the And itself cannot be folded.
      const bool never_true = condition != kLeftOut && spec.op == "And" && count == 1 &&
                              spec.inputs.size() == 2 && IdOf(read[0]) == condition &&
                              !TruthOf(IdOf(read[1])).value_or(true);
      const std::string result = never_true ? spec.outputs[0] : "";
      LANEWISE_RETURN_IF_ERROR(AddInF32(std::move(spec), condition));
      if (never_true) facts_[ids_.at(result)].never_true = true;
    }
    for (const std::string& name : read) {
      if (!name.empty() && --readers_left_[name] == 0) Release(ids_.at(name));
    }
    return absl::OkStatus();
  }

  // Frees a constant whose last reader has packed or folded it. Doing so at once means that a load
  // needs little spare memory.
  void Release(int id) {
    Value& value = graph_.values_[id];
    if (facts_[id].read_in_calls || value.data == nullptr ||
        value.view().bytes.size() <= kSmallConstantBytes)
      return;
    freed_bytes_ += std::ssize(value.view().bytes);
    if (facts_[id].folded) folded_bytes_ -= std::ssize(value.view().bytes);
    value.data = nullptr;
    // Packed weights are mapped on their own, so they would never reuse the memory that malloc has
    // kept. This call is for glibc's malloc. The server's allocator is trimmed by the server.
    if (freed_bytes_ > kMostFreedBytes) {
      malloc_trim(0);
      freed_bytes_ = 0;
    }
  }

  // Adds an operator, doing any arithmetic on 16-bit floats in f32. Such inputs are widened, and
  // whatever follows from them stays f32 until it is an output or the file casts it.
  absl::Status AddInF32(OperatorSpec spec, int condition) {
    const TableRow* row = FindOperator(spec.op, /*from_pattern=*/false);
    const auto type_of = [&](const std::string& name) {
      return name.empty() ? DType::kF32 : graph_.values_[ids_.at(name)].dtype;
    };
    const auto is_half = [](DType dtype) { return dtype == DType::kF16 || dtype == DType::kBF16; };
    std::optional<DType> half;
    for (size_t i = 0; row != nullptr && spec.op != "Cast" && i < spec.inputs.size(); ++i) {
      const DType dtype = type_of(spec.inputs[i]);
      if (is_half(dtype) && !Takes(*row, i, dtype) && Takes(*row, i, DType::kF32)) half = dtype;
      const auto wide = widened_.find(spec.inputs[i]);
      if (wide != widened_.end() && (spec.op != "CastLike" || i == 1)) half = wide->second;
    }
    for (const std::string& name : spec.inputs) {
      if (!half || !is_half(type_of(name))) continue;
      widened_[name] = type_of(name);
      LANEWISE_RETURN_IF_ERROR(Convert(name, DType::kF32));
    }
    const std::vector<std::string> results = spec.outputs;
    LANEWISE_RETURN_IF_ERROR(AddOrReuse(std::move(spec), condition));
    for (const std::string& name : results) {
      if (half && !name.empty() && type_of(name) == DType::kF32) widened_[name] = *half;
    }
    return absl::OkStatus();
  }

  // Adds a Cast, and makes `name` stand for its result from here on.
  absl::Status Convert(const std::string& name, DType dtype) {
    int64_t code = 0;
    while (TypeOfCode(code) != dtype) ++code;
    const int old = ids_.at(name);
    LANEWISE_RETURN_IF_ERROR(
        AddOrReuse({"Cast", name, {name}, {name}, {{"to", code}}}, facts_[old].condition));
    Release(old);
    return absl::OkStatus();
  }

  // Adds an operator after applying the patterns, or reuses the results of an equal one.
  absl::Status AddOrReuse(OperatorSpec spec, int condition) {
    Wiring& wiring = wirings_.emplace_back(Wiring{std::move(spec)});
    for (const std::string& name : wiring.spec.inputs) wiring.inputs.push_back(IdOf(name));
    const std::string label = LabelOf(wiring.spec);
    if (lacks_.empty()) ApplyPatterns({graph_.values_, makers_, graph_.inputs_}, wiring);
    const std::string key = absl::StrCat(condition, " ", KeyOf(wiring));
    const auto twin = results_.find(key);
    std::vector<int> outputs;
    if (twin != results_.end()) {
      outputs = twin->second;
    } else {
      LANEWISE_ASSIGN_OR_RETURN(outputs, Make(wiring, condition, label, key));
    }
    for (size_t i = 0; i < outputs.size(); ++i) ids_[wiring.spec.outputs[i]] = outputs[i];
    return absl::OkStatus();
  }

  // Makes an operator, and either folds it or keeps it as an instruction. Returns the ids of its
  // results.
  absl::StatusOr<std::vector<int>> Make(const Wiring& wiring, int condition,
                                        const std::string& label, const std::string& key) {
    std::vector<std::optional<Setup::Input>> inputs;
    bool typed = true;
    for (const int id : wiring.inputs) {
      inputs.emplace_back();
      if (id == kLeftOut) continue;
      const Value& value = graph_.values_[id];
      inputs.back() = {value.dtype, value.data != nullptr ? &value : nullptr, id};
      typed = typed && facts_[id].typed;
    }
    Setup setup(wiring.spec, spec_.opset, graph_.isa_, std::move(inputs), shared_weights_);
    const TableRow* row = FindOperator(wiring.spec.op, wiring.from_pattern);
    Instruction instruction = {.label = label,
                               .inputs = wiring.inputs,
                               .kind = wiring.spec.op,
                               .name = NameOf(wiring.spec)};
    std::vector<std::string> lacks;
    if (row == nullptr) {
      lacks = {""};
    } else {
      LANEWISE_RETURN_IF_ERROR(
          InContext(label, CheckCounts(*row, wiring.spec, setup, wiring.inputs.size())));
      if (typed) CheckTypes(*row, wiring.inputs.size(), setup);
      LANEWISE_ASSIGN_OR_RETURN(instruction.op, InContext(label, row->make(setup)));
      lacks = setup.TakeLacks();
    }
    for (const std::string& lack : lacks) lacks_.AddOperator(wiring.spec.op, lack);
    for (const DType dtype : setup.output_types)
      instruction.outputs.push_back(
          NewId(typed && row != nullptr ? std::optional(dtype) : std::nullopt));
    if (!lacks.empty() || !typed) return instruction.outputs;

    const Operator& op = instruction.op;
    for (size_t i = op.packed_from; i < std::min(instruction.inputs.size(), op.packed_until); ++i)
      instruction.inputs[i] = kLeftOut;
    while (instruction.inputs.size() > op.packed_from && instruction.inputs.back() == kLeftOut)
      instruction.inputs.pop_back();
    if (op.random) instruction.random_stream = ++random_operators_;
    // An operator that fails on its constants is not an error inside a branch, which may never be
    // taken. It is left to the calls.
    absl::StatusOr<bool> folded = Fold(instruction);
    if (absl::IsInvalidArgument(folded.status()) && condition != kLeftOut) folded = false;
    LANEWISE_RETURN_IF_ERROR(folded.status());
    std::vector<int> outputs = instruction.outputs;
    // A large constant is freed after the last reader of its name, so it must not be shared under a
    // second name.
    const auto is_large = [&](int id) {
      return graph_.values_[id].view().bytes.size() > kSmallConstantBytes;
    };
    if (!op.random && !(*folded && std::any_of(outputs.begin(), outputs.end(), is_large)))
      results_[key] = outputs;
    if (!*folded) Keep(std::move(instruction), wiring, condition);
    return outputs;
  }

  // Appends an instruction, to be run in each call.
  void Keep(Instruction instruction, const Wiring& wiring, int condition) {
    if (condition != kLeftOut) {
      instruction.op = Conditional(std::move(instruction.op));
      instruction.inputs.push_back(condition);
    }
    // The label starts with the graph's inputs that may be at fault in an error: those that the
    // instruction reads directly, and the only one that it depends on, if there is just one.
    std::set<int> named;
    int source = Facts::kNoInput;
    for (const int id : instruction.inputs) {
      if (id == kLeftOut) continue;
      facts_[id].read_in_calls = true;
      const int own = facts_[id].source;
      if (own == id) named.insert(id);
      if (own != Facts::kNoInput && own != source)
        source = source == Facts::kNoInput ? own : Facts::kManyInputs;
    }
    if (source >= 0 && graph_.inputs_.size() > 1) named.insert(source);
    for (const int id : named)
      instruction.label.insert(0, QuoteIfOdd(graph_.inputs_[id].name) + ": ");
    for (const int id : instruction.outputs) {
      makers_[id] = &wiring;
      facts_[id].source = source;
      facts_[id].condition = condition;
    }
    graph_.instructions_.push_back(std::move(instruction));
  }

  // Runs an instruction now if all its inputs are constants, and makes its outputs constants too.
  // Returns whether it did.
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
      facts_[instruction.outputs[i]].folded = true;
    }
    return true;
  }

  absl::Status AddOutputs() {
    std::set<std::string> names;
    for (ValueSpec& output : spec_.outputs) {
      if (!names.insert(output.name).second)
        return Invalid("has two outputs called ", Quote(output.name));
      if (const auto wide = widened_.find(output.name);
          wide != widened_.end() && output.dtype != DType::kF32)
        LANEWISE_RETURN_IF_ERROR(Convert(output.name, wide->second));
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

  GraphSpec& spec_;
  Graph graph_;
  std::unordered_map<std::string, int> ids_;           // Each name's value.
  std::unordered_map<std::string, int> readers_left_;  // How many reads of each name are to come.
  std::unordered_map<std::string, int> small_constants_;
  // By KeyOf: the results of each distinct operator.
  std::unordered_map<std::string, std::vector<int>> results_;
  // By name: the 16-bit type that the file gives a value which is held in f32.
  std::unordered_map<std::string, DType> widened_;
  std::deque<Wiring> wirings_;
  std::vector<Facts> facts_;           // Indexed by value.
  std::vector<const Wiring*> makers_;  // Indexed by value.
  int unreached_ = kLeftOut;           // Stands for every value of a branch that is never taken.
  Setup::SharedWeights shared_weights_;
  Lacks lacks_;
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
