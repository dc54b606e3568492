#include "kernels/graph/deferred.h"

#include <algorithm>
#include <cstring>

#include "kernels/base/status_macros.h"
#include "kernels/graph/nodes/strided.h"
#include "kernels/graph/profile.h"

namespace lanewise::graph {
namespace {

// The batch, length and width of a tensor that is read as a signal of `rank` axes. Missing axes are
// added in front. With three axes the first is the batch. Otherwise all axes but the channels count
// as rows.
struct SignalShape {
  SignalShape(const Shape& given, int rank, int channel_axis) {
    Shape shape(rank - given.size(), 1);
    shape.insert(shape.end(), given.begin(), given.end());
    batch = rank == 3 ? shape[0] : 1;
    size = {rank == 3 ? shape[3 - channel_axis] : ElementsOf(absl::MakeSpan(shape).first(rank - 1)),
            shape[channel_axis]};
  }

  int64_t batch;
  Size size;
};

// Finds memory in which `signal` can be stored for free: that of a residual which its node adds and
// nothing else reads. Returns null if there is none. This saves a whole signal's memory where norms
// over time force each signal to be stored.
std::shared_ptr<char> SpentResidual(const Region& region, const std::vector<Import>& imports,
                                    const Signal& signal) {
  const auto maker = std::ranges::find(region.nodes(), signal.id, &WiredNode::result);
  if (signal.batch != 1 || maker == region.nodes().end() ||
      !maker->node->may_overwrite_later_inputs())
    return nullptr;
  for (const int id : absl::MakeConstSpan(maker->inputs).subspan(1)) {
    const auto import = std::ranges::find(imports, id, &Import::id);
    if (import != imports.end() && import->data.use_count() == 1 &&
        region.signals()[id].readers.size() == 1 && import->port.Holds(1, signal.size))
      return import->data;
  }
  return nullptr;
}

}  // namespace

int Deferred::ImportOf(const std::shared_ptr<char>& data, int64_t bytes, const Port& port,
                       const Size& size) {
  const auto key = [](const Port& p, const Size& s) {
    return std::tie(p.data, p.item_stride, p.row_stride, p.channel_stride, s.length, s.width);
  };
  // Only the latest imports are searched. An operand that is read again is usually read soon, and a
  // full search would take quadratic time.
  constexpr int64_t kLookBack = 16;
  for (int64_t i = std::max<int64_t>(std::ssize(imports_) - kLookBack, 0); i < std::ssize(imports_);
       ++i) {
    if (key(imports_[i].port, imports_[i].size) == key(port, size)) return imports_[i].id;
  }
  return imports_.emplace_back(Import{data, bytes, port, size, region_.AddInput()}).id;
}

absl::StatusOr<Value> Deferred::Add(NodePtr node, absl::Span<Value* const> operands,
                                    int channel_axis, const Shape& like, absl::string_view label) {
  // Running a region recurses through its segments, so a limit on its nodes bounds the depth of the
  // stack.
  constexpr size_t kMostNodes = 2048;
  const auto rank = static_cast<int>(like.size());
  const SignalShape wanted(like, rank, channel_axis);
  const auto has_rows = [&](const Value& value) {
    return value.signal != nullptr && value.rank() == rank && value.channel_axis == channel_axis;
  };
  if (wanted.batch != batch_ || results_.size() >= kMostNodes) LANEWISE_RETURN_IF_ERROR(Flush());
  for (Value* operand : operands) {
    if (!has_rows(*operand)) {
      LANEWISE_RETURN_IF_ERROR(MakePlain(*operand));
    } else if (operand->signal->rows == nullptr &&
               (operand->signal->batch != wanted.batch ||
                operand->signal->size.length != wanted.size.length)) {
      // This operand must broadcast, which only a region's inputs can do.
      LANEWISE_RETURN_IF_ERROR(Flush());
    }
  }

  batch_ = wanted.batch;
  SignalIds ids;
  absl::InlinedVector<Size, 3> sizes;
  for (const Value* operand : operands) {
    const SignalShape own(operand->shape, rank, channel_axis);
    sizes.push_back({wanted.size.length, own.size.width});
    if (has_rows(*operand) && operand->signal->rows == nullptr) {
      ids.push_back(operand->signal->id);
      continue;
    }
    const std::shared_ptr<char>& data = has_rows(*operand) ? operand->signal->rows : operand->data;
    Port port = Port::Of(DType::kF32, data.get(), own.size,
                         !has_rows(*operand) && channel_axis != rank - 1);
    if (own.batch != wanted.batch) port.item_stride = 0;
    if (own.size.length != wanted.size.length) port.row_stride = 0;
    ids.push_back(ImportOf(data, operand->elements() * DTypeSize(DType::kF32), port, sizes.back()));
  }
  LANEWISE_ASSIGN_OR_RETURN(const Size size, node->SizeOf(sizes, /*ended=*/true));
  Value result = {.shape = like, .channel_axis = channel_axis};
  result.shape[channel_axis] = size.width;
  if (rank == 3) result.shape[3 - channel_axis] = size.length;
  LANEWISE_RETURN_IF_ERROR(ByteSize(DType::kI64, result.shape).status());
  result.signal =
      std::make_shared<Signal>(Signal{batch_, size, region_.Add(std::move(node), ids, label)});
  results_.push_back(result.signal);
  return result;
}

absl::Status Deferred::Flush() {
  Region region = std::exchange(region_, {});
  const std::vector<Import> imports = std::exchange(imports_, {});
  std::vector<std::shared_ptr<Signal>> kept;
  std::vector<int> outputs;
  for (const std::weak_ptr<Signal>& result : std::exchange(results_, {})) {
    if (auto signal = result.lock()) outputs.push_back(kept.emplace_back(std::move(signal))->id);
  }
  if (kept.empty()) return absl::OkStatus();
  const Profile::Timer timer(Profile::kBetweenNodes);
  region.Plan(std::move(outputs));

  Chunk chunk = {region, batch_, Progress(region.signals().size())};
  std::vector<Size> sizes;
  for (const Import& import : imports) {
    sizes.push_back(import.size);
    chunk.inputs.push_back(import.port);
  }
  LANEWISE_ASSIGN_OR_RETURN(chunk.after, region.ProgressAfter(sizes, /*ended=*/true));
  LANEWISE_RETURN_IF_ERROR(workspace_.Plan(CostOf(chunk, workspace_)));
  for (const std::shared_ptr<Signal>& signal : kept) {
    signal->rows = SpentResidual(region, imports, *signal);
    if (signal->rows == nullptr) {
      LANEWISE_ASSIGN_OR_RETURN(
          const Value rows,
          NewValue(DType::kF32, {batch_, signal->size.length, signal->size.width}, workspace_));
      signal->rows = rows.data;
    }
    chunk.outputs.push_back(
        {signal->id, Port::Of(DType::kF32, signal->rows.get(), signal->size, false)});
  }
  return Run(chunk, workspace_);
}

absl::StatusOr<std::unique_ptr<Parts>> Deferred::InParts(const Value& value) {
  const Value& origin = value.reshapes != nullptr ? *value.reshapes : value;
  const Signal* const signal = origin.signal.get();
  if (signal == nullptr || signal->rows != nullptr || !region_.streams() || value.elements() == 0)
    return nullptr;
  const auto [length, width] = signal->size;
  const bool time_is_last = (origin.channel_axis < origin.rank() - 1 || width == 1) && length > 1 &&
                            value.shape.back() == length;
  if (!time_is_last) return nullptr;
  Region region = std::exchange(region_, {});
  region.Plan({signal->id});
  results_.clear();
  return Parts::Of(std::move(region), batch_, std::exchange(imports_, {}), value.shape, workspace_);
}

absl::Status Deferred::MakePlain(Value& value) {
  if (value.data != nullptr && !value.uniform) return absl::OkStatus();
  if (value.reshapes != nullptr) {
    LANEWISE_RETURN_IF_ERROR(MakePlain(*value.reshapes));
    value.data = value.reshapes->data;
    return absl::OkStatus();
  }
  Strided from = {value.data.get(), Shape(value.rank(), 0)};
  if (!value.uniform) {
    const Signal& signal = *value.signal;
    if (signal.rows == nullptr) LANEWISE_RETURN_IF_ERROR(Flush());
    const auto [length, width] = signal.size;
    if (value.channel_axis == value.rank() - 1 || length == 1 || width == 1) {
      value.data = signal.rows;
      return absl::OkStatus();
    }
    from = {signal.rows.get(), {length * width, 1, width}};
  }
  LANEWISE_ASSIGN_OR_RETURN(const Value plain, NewValue(value.dtype, value.shape, workspace_));
  CopyStrided(value.dtype, value.shape, from, Strided::Of(plain), workspace_);
  value.data = plain.data;
  value.uniform = false;
  return absl::OkStatus();
}

}  // namespace lanewise::graph
