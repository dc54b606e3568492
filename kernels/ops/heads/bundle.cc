#include "kernels/ops/heads/bundle.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

#include "absl/functional/function_ref.h"
#include "kernels/base/floats.h"
#include "kernels/base/sizes.h"
#include "kernels/base/status_macros.h"
#include "kernels/runtime/scratch.h"

namespace lanewise {
namespace {

// Threads split a head's rows at multiples of this, which is the widest that a kernel takes at
// once.
constexpr int64_t kRowsAtOnce = 8 * kHeadTile;

// The screen rescores a few rows for each pick, one query at a time, while the scan shares each
// row between a bundle's queries. The factors come from the measured crossovers.
bool ScreenServes(const HeadsRequest& request, const HeadShape& shape, int64_t bundle_queries) {
  return !request.input.logits && request.penalty >= 1 && !request.DrawsFromAll(shape.vocab) &&
         request.top_k * (6 + 5 * bundle_queries / 2) <= shape.vocab;
}

struct Buffers {
  Buffers(const HeadShape& shape, int64_t queries, Carver& memory)
      : x(memory.Take<float>(queries * shape.padded_width())),
        work(memory.Take<float>(shape.padded_width())),
        digits(memory.Take<int8_t>(2 * queries * RoundUp(shape.width, kFineGroup))),
        panel(memory.Take<int8_t>(2 * queries * shape.padded_width())),
        results(memory.Take<float>(2 * queries * shape.padded_vocab())) {}

  float* x;
  float* work;
  int8_t* digits;
  int8_t* panel;
  void* results;  // The screen's int32 dots, and after them the scan's f32 scores.
};

class BundleRun {
 public:
  BundleRun(const HeadBundle& bundle, ThreadPool& pool, Carver memory)
      : bundle_(bundle),
        kernels_(bundle.head.kernels),
        shape_(bundle.head.weights.shape()),
        count_(static_cast<int>(bundle.queries.size())),
        pool_(pool),
        buffers_(shape_, count_, memory) {}

  absl::StatusOr<HeadStats> Run() {
    for (int q = 0; q < count_; ++q) {
      const auto& [request, row, slot] = bundle_.queries[q];
      WidenToF32(request->input.x.dtype, request->X(row, slot), shape_.width, x(q));
      std::fill(x(q) + shape_.width, x(q + 1), 0.0F);
    }
    if (bundle_.screen != nullptr) LANEWISE_RETURN_IF_ERROR(ScreenAll());
    LANEWISE_RETURN_IF_ERROR(ScanUnsettled());
    HeadStats stats = {.searches = count_};
    for (int q = 0; q < count_; ++q) {
      stats.survivors += screened_[q].survivors;
      stats.rescored += screened_[q].rescored;
      stats.full_scans += screened_[q].settled ? 0 : 1;
    }
    return stats;
  }

 private:
  float* x(int query) const { return buffers_.x + query * shape_.padded_width(); }

  absl::Status ScreenAll() {
    const ScreenView screen = bundle_.screen->view(bundle_.head.number);
    std::array<std::optional<ScreenQuery>, kMaxBundleQueries> prepared;
    std::array<int, kMaxBundleQueries> first_row = {};
    int rows = 0;
    for (int q = 0; q < count_; ++q) {
      const HeadsRequest& request = *bundle_.queries[q].request;
      if (!ScreenServes(request, shape_, count_)) continue;
      // Among many picks the scores lie close, so a tighter bound saves much reading.
      const bool precise = request.top_k >= 8;
      first_row[q] = rows;
      prepared[q] = PrepareQuery(kernels_, screen, x(q), buffers_.work,
                                 buffers_.digits + rows * screen.fine_width, precise);
      if (const auto& query = prepared[q]) rows += query->digits.count;
    }
    if (rows == 0) return absl::OkStatus();
    if (rows % 2 != 0) std::memset(buffers_.digits + rows * screen.fine_width, 0, screen.width);
    kernels_.interleave(buffers_.digits, screen.fine_width, rows, screen.width, buffers_.panel);

    auto* const dots = static_cast<int32_t*>(buffers_.results);
    ForRowRanges(screen.rows, [&](int64_t begin, int64_t end) {
      kernels_.coarse_dots({.codes = screen.coarse + begin * screen.width * 6 / 8,
                            .tiles = (end - begin) / kHeadTile,
                            .width = screen.width,
                            .panel = buffers_.panel,
                            .digit_rows = rows,
                            .dots = dots + begin,
                            .dots_stride = screen.rows});
    });
    // The scan shares each row between the queries, so the more there are, the sooner it wins.
    const int64_t most_rescored = screen.rows / (3 + count_ / 2);
    return PickEach(count_, [&](int q, Picker& picker) {
      if (const auto& query = prepared[q]) {
        screened_[q] = picker.FromScreen(bundle_.queries[q], x(q), screen, *query,
                                         dots + first_row[q] * screen.rows, most_rescored);
      }
      return absl::OkStatus();
    });
  }

  absl::Status ScanUnsettled() {
    std::array<int, kMaxBundleQueries> unsettled = {};
    int count = 0;
    for (int q = 0; q < count_; ++q) {
      if (screened_[q].settled) continue;
      if (count != q) std::copy(x(q), x(q + 1), x(count));
      unsettled[count++] = q;
    }
    if (count == 0) return absl::OkStatus();

    auto* const scores = static_cast<float*>(buffers_.results);
    LANEWISE_RETURN_IF_ERROR(Scan(count, scores));
    return PickEach(count, [&](int i, Picker& picker) {
      const HeadQuery& query = bundle_.queries[unsettled[i]];
      if (picker.FromScan(query, x(i), scores + i * shape_.padded_vocab())) return absl::OkStatus();
      // A NaN or infinity in x spoils every score, so x is examined only once a score has turned
      // out bad.
      LANEWISE_RETURN_IF_ERROR(InContext("x", CheckFinite(query.request->input.x)));
      return Invalid("x: query ", query.row, " is too large: a score of head ", bundle_.head.number,
                     " overflows f32");
    });
  }

  // NOLINTNEXTLINE(readability-non-const-parameter): written through the arguments.
  absl::Status Scan(int count, float* scores) {
    if (const DeviceWeights* kept = bundle_.kept) {
      return kept->device->Scan({*kept->weights, *kept->bias, bundle_.head.weights.dtype(),
                                 shape_.vocab, shape_.padded_width(), count, x(0), scores,
                                 shape_.padded_vocab()});
    }
    ForRowRanges(shape_.vocab, [&](int64_t begin, int64_t end) {
      ScanArgs args = bundle_.head.ScanFrom(begin);
      args.count = end - begin;
      args.queries = x(0);
      args.query_count = count;
      args.scores = scores + begin;
      args.scores_stride = shape_.padded_vocab();
      kernels_.scan(args);
    });
    return absl::OkStatus();
  }

  void ForRowRanges(int64_t rows, absl::FunctionRef<void(int64_t, int64_t)> body) {
    const int64_t grain = RoundUp(CeilDiv(kWeightsPerRange, shape_.width), kRowsAtOnce);
    pool_.ParallelForRanges(rows, grain, body);
  }

  absl::Status PickEach(int count, absl::FunctionRef<absl::Status(int, Picker&)> body) {
    const int64_t grain = CeilDiv(kWeightsPerRange, shape_.vocab * kFineGroup);
    return pool_.TryForRanges(count, grain, [&](int64_t begin, int64_t end) {
      LANEWISE_ASSIGN_OR_RETURN(const Scratch scratch,
                                Scratch::Borrow(CarvedBytes<Picker>(bundle_.head)));
      Carver memory(scratch.data());
      Picker picker(bundle_.head, memory);
      for (int64_t i = begin; i < end; ++i) {
        LANEWISE_RETURN_IF_ERROR(body(static_cast<int>(i), picker));
      }
      return absl::OkStatus();
    });
  }

  const HeadBundle& bundle_;
  const HeadKernels& kernels_;
  const HeadShape& shape_;
  const int count_;
  ThreadPool& pool_;
  Buffers buffers_;
  std::array<Picker::Screened, kMaxBundleQueries> screened_ = {};
};

}  // namespace

int MaxBundleQueries(const HeadShape& shape) {
  constexpr int64_t kResultBytes = int64_t{32} << 20;
  const int64_t per_query = 2 * shape.padded_vocab() * int64_t{sizeof(int32_t)};
  return static_cast<int>(std::clamp<int64_t>(kResultBytes / per_query, 1, kMaxBundleQueries));
}

int64_t BundleScratchBytes(const Head& head, int64_t queries) {
  return CarvedBytes<Buffers>(head.weights.shape(), queries) + CarvedBytes<Picker>(head);
}

absl::StatusOr<HeadStats> RunBundle(const HeadBundle& bundle, ThreadPool& pool) {
  LANEWISE_ASSIGN_OR_RETURN(const Scratch scratch,
                            Scratch::Borrow(CarvedBytes<Buffers>(bundle.head.weights.shape(),
                                                                 std::ssize(bundle.queries))));
  return BundleRun(bundle, pool, Carver(scratch.data())).Run();
}

}  // namespace lanewise
