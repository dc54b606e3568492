#include "kernels/ops/heads/heads.h"

#include <algorithm>
#include <mutex>

#include "kernels/base/sizes.h"
#include "kernels/base/status_macros.h"
#include "kernels/isa/dispatch.h"
#include "kernels/ops/heads/bundle.h"
#include "kernels/runtime/float_mode.h"
#include "kernels/runtime/slices.h"

namespace lanewise {

LANEWISE_DEFINE_BYTE_DOT_DISPATCH(HeadKernels)

namespace {

// Marking an id of the history takes about as long as this many multiply-adds.
constexpr int64_t kWorkPerId = 32;

int32_t HeadOf(const HeadSlot& slot) { return slot.request->heads[slot.slot]; }

// Numbers the queries so that each bundle is a run of `bundle_size` numbers that share a head.
class BundlePlan {
 public:
  BundlePlan(std::vector<HeadSlot> slots, int64_t bundle_size)
      : slots_(std::move(slots)), bundle_size_(bundle_size) {
    std::erase_if(slots_, [](const HeadSlot& slot) { return slot.request->batch == 0; });
    if (!std::ranges::is_sorted(slots_, {}, HeadOf)) std::ranges::stable_sort(slots_, {}, HeadOf);
    firsts_.reserve(slots_.size());
    for (size_t i = 0; i < slots_.size(); ++i) {
      if (i > 0 && HeadOf(slots_[i]) != HeadOf(slots_[i - 1])) end_ = RoundUp(end_, bundle_size);
      firsts_.push_back(end_);
      end_ += slots_[i].request->batch;
      queries_ += slots_[i].request->batch;
      history_ = std::max(history_, slots_[i].request->history_length());
    }
  }

  int64_t bundles() const { return CeilDiv(end_, bundle_size_); }

  // The multiply-adds of a typical bundle. Reading a weight takes about as long as multiplying it
  // by four queries.
  int64_t Work(const HeadShape& shape) const {
    const int64_t each = shape.padded_vocab() * shape.padded_width() + kWorkPerId * history_;
    return each * std::max<int64_t>(CeilDiv(queries_, std::max<int64_t>(bundles(), 1)), 4);
  }

  // Lists one bundle's queries, and returns the head that they search.
  int32_t Queries(int64_t bundle, HeadQueries& queries) const {
    const int64_t first = bundle * bundle_size_;
    size_t i = std::ranges::upper_bound(firsts_, first) - firsts_.begin() - 1;
    const int32_t head = HeadOf(slots_[i]);
    for (; i < slots_.size() && firsts_[i] < first + bundle_size_; ++i) {
      const auto [request, slot] = slots_[i];
      const int64_t end = std::min(request->batch, first + bundle_size_ - firsts_[i]);
      for (int64_t row = std::max<int64_t>(first - firsts_[i], 0); row < end; ++row)
        queries.push_back({request, row, slot});
    }
    return head;
  }

 private:
  std::vector<HeadSlot> slots_;
  std::vector<int64_t> firsts_;  // The number of each slot's first query.
  int64_t bundle_size_;
  int64_t end_ = 0;
  int64_t queries_ = 0;
  int64_t history_ = 0;
};

}  // namespace

void AddSlots(HeadsRequest& request, std::vector<HeadSlot>& slots) {
  for (int64_t slot = 0; slot < request.slots(); ++slot) slots.push_back({&request, slot});
}

absl::StatusOr<Heads> Heads::Pack(HeadWeights weights, ThreadPool& pool,
                                  const HeadsOptions& options, std::optional<Embeddings> tables) {
  const ScopedIeeeMode mode;
  LANEWISE_RETURN_IF_ERROR(CheckSupported(options.isa));
  LANEWISE_RETURN_IF_ERROR(weights.Seal());
  const HeadShape shape = weights.shape();
  if (tables) {
    const HeadShape& given = tables->shape();
    if (given.heads != shape.heads || given.vocab < shape.vocab) {
      return Invalid("embedding: got ", given.heads, " tables of ", given.vocab, " rows, expected ",
                     shape.heads, " of at least ", shape.vocab);
    }
  }
  std::optional<Screen> screen;
  if (options.screen && options.device == nullptr && Screen::Suits(weights)) {
    LANEWISE_ASSIGN_OR_RETURN(screen, Screen::Build(weights, pool));
  }
  Heads heads(options.isa, std::move(weights), std::move(screen));
  heads.tables_ = std::move(tables);
  for (int64_t head = 0; options.device != nullptr && head < shape.heads; ++head) {
    const absl::string_view rows(static_cast<const char*>(heads.weights_.row(head, 0)),
                                 shape.vocab * shape.padded_width() * DTypeSize(heads.dtype()));
    LANEWISE_ASSIGN_OR_RETURN(
        heads.kept_.emplace_back(),
        DeviceWeights::Keep(*options.device, rows, heads.weights_.bias(head), shape.vocab));
  }
  return heads;
}

int64_t Heads::bytes() const {
  return weights_.bytes() + (screen_ ? screen_->bytes() : 0) + (tables_ ? tables_->bytes() : 0) +
         (on_device() ? shape().heads * kept_[0].bytes : 0);
}

absl::StatusOr<HeadsOutput> Heads::Argmax(const HeadsInput& input, ThreadPool& pool,
                                          const Limits& limits) const {
  LANEWISE_ASSIGN_OR_RETURN(HeadsRequest request, Check(input));
  LANEWISE_RETURN_IF_ERROR(limits.Check(CostOf(request)));
  Allocate(request);
  std::vector<HeadSlot> slots;
  AddSlots(request, slots);
  LANEWISE_ASSIGN_OR_RETURN(request.output.stats,
                            Search(std::move(slots), pool, limits.supervisor));
  return Finish(request);
}

absl::StatusOr<HeadsRequest> Heads::Check(const HeadsInput& input) const {
  return HeadsRequest::From(input, shape(), tables_ ? &tables_->shape() : nullptr);
}

Cost Heads::CostOf(const HeadsRequest& request) const {
  const HeadsInput& input = request.input;
  const int64_t slots = request.slots();
  const int64_t embedded = input.embed == Embed::kRows ? slots : input.embed == Embed::kSum ? 1 : 0;
  const int64_t values = slots * (2 * (request.draw ? 1 : request.top_k)) +
                         (input.logits ? slots * shape().vocab : 0) +
                         (tables_ ? embedded * tables_->shape().width : 0);
  const int64_t each =
      shape().padded_vocab() * shape().padded_width() + kWorkPerId * request.history_length() +
      (tables_ && embedded > 0 ? kMultiplyAddsPerByte * tables_->shape().width : 0);
  const int64_t bundle_size = std::clamp<int64_t>(request.batch, 1, MaxBundleQueries(shape()));
  return {.output_bytes = SaturatingProduct({request.batch, values, sizeof(float)}),
          .scratch_bytes = BundleScratchBytes({HeadKernelsFor(isa_), weights_, 0}, bundle_size),
          .multiply_adds = SaturatingProduct({request.batch, slots, each})};
}

void Heads::Allocate(HeadsRequest& request) const {
  HeadsOutput& output = request.output;
  output.index = Tensor::Zeros(DType::kI32, request.output_shape);
  output.score = Tensor::Zeros(DType::kF32, request.output_shape);
  Shape each = {request.batch, request.slots(), shape().vocab};
  if (request.input.logits) output.logits = Tensor::Unfilled(DType::kF32, each);
  if (!tables_ || request.input.embed == Embed::kNone) return;
  each[2] = tables_->shape().width;
  if (request.input.embed == Embed::kSum) each.erase(each.begin() + 1);
  output.embedding = Tensor::Zeros(DType::kF32, each);
}

absl::StatusOr<HeadStats> Heads::Search(std::vector<HeadSlot> slots, ThreadPool& pool,
                                        Supervisor* supervisor) const {
  const BundlePlan plan(std::move(slots), MaxBundleQueries(shape()));
  std::mutex mutex;
  HeadStats totals;
  const auto run_job = [&](int64_t bundle) {
    HeadQueries queries;
    const int32_t head = plan.Queries(bundle, queries);
    LANEWISE_ASSIGN_OR_RETURN(const HeadStats stats,
                              RunBundle({.head = {HeadKernelsFor(isa_), weights_, head},
                                         .screen = screen_ ? &*screen_ : nullptr,
                                         .kept = on_device() ? &kept_[head] : nullptr,
                                         .queries = queries},
                                        pool));
    const std::lock_guard lock(mutex);
    totals += stats;
    return absl::OkStatus();
  };
  const int64_t grain = CeilDiv(kWeightsPerRange, shape().vocab * shape().width);
  LANEWISE_RETURN_IF_ERROR(RunInSlices({plan.bundles(), grain, plan.Work(shape())}, pool,
                                       supervisor, [&](int64_t begin, int64_t end) {
                                         for (int64_t bundle = begin; bundle < end; ++bundle)
                                           LANEWISE_RETURN_IF_ERROR(run_job(bundle));
                                         return absl::OkStatus();
                                       }));
  return totals;
}

HeadsOutput Heads::Finish(HeadsRequest& request) const {
  std::optional<Tensor>& embedding = request.output.embedding;
  if (!tables_ || !embedding || request.heads.empty()) return std::move(request.output);
  const ScopedIeeeMode mode;
  const int64_t width = tables_->shape().width;
  float* const out = embedding->mutable_values<float>().data();
  const bool summed = request.input.embed == Embed::kSum;
  for (int64_t row = 0; row < request.batch; ++row) {
    for (int64_t slot = 0; slot < request.slots(); ++slot) {
      const int64_t code = request.CodeToEmbed(row, slot);
      if (summed) {
        tables_->AddTo(request.heads[slot], code, out + row * width);
      } else {
        tables_->Copy(request.heads[slot], code, out + request.PlaceOf(row, slot) * width);
      }
    }
  }
  return std::move(request.output);
}

}  // namespace lanewise
