// b is taken a panel of columns at a time. A panel is packed into strips and goes
// through the packed product, unless a has so few rows that reading b is all the cost.
#include "kernels/ops/matmul/product.h"

#include <algorithm>

#include "kernels/base/status_macros.h"
#include "kernels/isa/dispatch.h"
#include "kernels/ops/gemm/product.h"
#include "kernels/ops/matmul/kernel_table.h"
#include "kernels/runtime/scratch.h"
#include "kernels/runtime/slices.h"

namespace lanewise {

LANEWISE_DEFINE_DISPATCH(MatmulKernels)

namespace {

constexpr int64_t kFloat = sizeof(float);
// Each panel packs a again. With few rows that is cheap, and the panel should stay in the L2 cache.
constexpr int64_t kMostRowsForSmallPanels = 192;
constexpr int64_t kSmallPanelBytes = 400 << 10;
constexpr int64_t kLargePanelBytes = 8 << 20;
constexpr int64_t kMostPackedDepth = 1 << 18;  // Beyond it, even the narrowest panel is too large.
constexpr int64_t kWorkPerRange = 1 << 20;     // Worth waking a thread for.

struct Panels {
  Panels(const MatmulJob& job, const GemmKernels& gemm, int threads)
      : few_rows(
            std::min<int64_t>(job.rows, job.b.transposed ? kMostRowsByTransposedB : kMostRowsByB)),
        packed(job.rows > few_rows && job.depth <= kMostPackedDepth),
        // The extra line puts a tile's strips in different cache sets.
        strip_floats(RoundUp(job.depth, kStrip) * kStrip + kStrip) {
    int64_t unit = kStrip;
    int64_t most = kMostSumsByB / few_rows;
    if (packed) {
      unit *= gemm.strips_for[std::min<int64_t>(job.rows, gemm.tile_rows)];
      const int64_t bytes =
          job.rows <= kMostRowsForSmallPanels ? kSmallPanelBytes : kLargePanelBytes;
      most = bytes / kFloat / strip_floats * kStrip;
    }
    count = CeilDiv(job.columns, std::max(most / unit * unit, unit));
    if (!packed && job.matrices < threads) count = RoundUp(count, threads);
    columns = std::min(RoundUp(CeilDiv(job.columns, count), unit), RoundUp(job.columns, kStrip));
    count = CeilDiv(job.columns, columns);
  }

  // The strips, and then a bias of zeros.
  int64_t bytes() const {
    return packed ? (columns / kStrip * strip_floats + columns) * kFloat : 0;
  }

  int64_t few_rows;  // That go together if b is not packed.
  bool packed;
  int64_t strip_floats;
  int64_t columns;
  int64_t count;
};

int64_t TransposedABytes(const MatmulJob& job) {
  return job.a.transposed ? job.a.matrices() * job.rows * job.depth * kFloat : 0;
}

class Product {
 public:
  Product(const MatmulJob& job, Isa isa, int threads)
      : job_(job),
        kernels_(MatmulKernelsFor(isa)),
        gemm_(GemmKernelsFor(isa)),
        values_(ValueKernelsFor(isa)),
        panels_(job, gemm_, threads) {}

  int64_t ScratchBytes() const {
    const StripsView strips = StripsAt(nullptr, panels_.columns);
    return TransposedABytes(job_) + panels_.bytes() +
           (panels_.packed ? FloatScratchBytes(AsProduct(strips, nullptr, nullptr, nullptr)) : 0);
  }

  absl::Status Run(ThreadPool& pool, Supervisor* supervisor) const {
    if (!job_.a.transposed) return Multiply(job_.a.values, pool, supervisor);
    LANEWISE_ASSIGN_OR_RETURN(const Scratch scratch, Scratch::Borrow(TransposedABytes(job_)));
    auto* const a = reinterpret_cast<float*>(scratch.data());
    constexpr int64_t kBand = 32;  // Rows of a.
    const int64_t bands = CeilDiv(job_.rows, kBand);
    const int64_t work = kBand * job_.depth * kFloat * kMultiplyAddsPerByte;
    LANEWISE_RETURN_IF_ERROR(
        RunInSlices({job_.a.matrices() * bands, CeilDiv(kWorkPerRange, work), work}, pool,
                    supervisor, [&](int64_t begin, int64_t end) {
                      for (int64_t i = begin; i < end; ++i) {
                        const int64_t matrix = i / bands * job_.rows * job_.depth;
                        const int64_t row = i % bands * kBand;
                        values_.transpose({DType::kF32, job_.a.values + matrix + row, job_.rows},
                                          job_.depth, std::min(kBand, job_.rows - row),
                                          {DType::kF32, a + matrix + row * job_.depth, job_.depth});
                      }
                      return absl::OkStatus();
                    }));
    return Multiply(a, pool, supervisor);
  }

 private:
  // Small panels go to a thread each. Large ones go in turn, and every thread works on each.
  absl::Status Multiply(const float* a, ThreadPool& pool, Supervisor* supervisor) const {
    const int64_t tasks = job_.matrices * panels_.count;
    const int64_t work = WorkOf(job_.rows, job_.depth, panels_.columns);
    if (panels_.packed && (work > kSliceMultiplyAdds || tasks < 2 * pool.threads()))
      return RunTasks(a, 0, tasks, pool, supervisor);
    return RunInSlices({tasks, CeilDiv(kWorkPerRange, work), work}, pool, supervisor,
                       [&](int64_t begin, int64_t end) {
                         ThreadPool alone(1);
                         return RunTasks(a, begin, end, alone, nullptr);
                       });
  }

  absl::Status RunTasks(const float* all_of_a, int64_t begin, int64_t end, ThreadPool& pool,
                        Supervisor* supervisor) const {
    LANEWISE_ASSIGN_OR_RETURN(const Scratch scratch, Scratch::Borrow(panels_.bytes()));
    auto* const memory = reinterpret_cast<float*>(scratch.data());
    const int64_t b_stride = job_.b.transposed ? job_.depth : job_.columns;
    const int64_t y_stride = job_.y_transposed ? 1 : job_.columns;
    const int64_t y_step = job_.y_transposed ? job_.rows : 1;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t matrix = task / panels_.count;
      const int64_t column = task % panels_.count * panels_.columns;
      const int64_t columns = std::min(panels_.columns, job_.columns - column);
      const float* a = all_of_a + job_.MatrixOf(job_.a, matrix) * job_.rows * job_.depth;
      const float* b = job_.b.values + job_.MatrixOf(job_.b, matrix) * job_.depth * job_.columns +
                       column * (job_.b.transposed ? job_.depth : 1);
      float* y = job_.y + matrix * job_.rows * job_.columns + column * y_step;
      for (int64_t row = 0; !panels_.packed && row < job_.rows; row += panels_.few_rows) {
        (job_.b.transposed ? kernels_.by_transposed_b : kernels_.by_b)(
            {a + row * job_.depth, static_cast<int>(std::min(panels_.few_rows, job_.rows - row)),
             job_.depth, b, b_stride, columns, y + row * y_stride, y_stride, y_step});
      }
      if (!panels_.packed) continue;
      if (supervisor != nullptr && task > begin) {
        LANEWISE_RETURN_IF_ERROR(
            supervisor->BetweenSlices(job_.matrices * job_.rows * job_.depth * job_.columns));
      }
      Pack(b, columns, memory, pool);
      const StripsView strips = StripsAt(memory, columns);
      LANEWISE_RETURN_IF_ERROR(RunFloatProduct(AsProduct(strips, a, y, supervisor), pool));
    }
    return absl::OkStatus();
  }

  void Pack(const float* b, int64_t columns, float* memory, ThreadPool& pool) const {
    const int64_t strips = CeilDiv(columns, kStrip);
    const int64_t strip_floats = panels_.strip_floats;
    const int64_t used = job_.depth * kStrip;
    std::fill_n(memory + strips * strip_floats, strips * kStrip, 0);
    const int64_t grain = CeilDiv(kWorkPerRange, used * kFloat * kMultiplyAddsPerByte);
    // Narrow ranges would read a row-major b in short runs.
    pool.ParallelForRanges(strips, std::max<int64_t>(grain, 16), [&](int64_t begin, int64_t end) {
      for (int64_t strip = begin; strip < end; ++strip) {
        float* const to = memory + strip * strip_floats;
        const int64_t width = std::min(kStrip, columns - strip * kStrip);
        std::fill(to + (job_.b.transposed && width < kStrip ? 0 : used), to + strip_floats - kStrip,
                  0);
        if (!job_.b.transposed) continue;
        values_.transpose({DType::kF32, b + strip * kStrip * job_.depth, job_.depth}, width,
                          job_.depth, {DType::kF32, to, kStrip});
      }
      if (job_.b.transposed) return;
      gemm_.pack_strips(b + begin * kStrip, job_.columns, job_.depth,
                        std::min(end * kStrip, columns) - begin * kStrip,
                        memory + begin * strip_floats, strip_floats);
    });
  }

  StripsView StripsAt(const float* memory, int64_t columns) const {
    StripsView strips = {{DType::kF32, columns, job_.depth, panels_.strip_floats * kFloat},
                         reinterpret_cast<const char*>(memory)};
    if (memory != nullptr) strips.bias = memory + strips.strips() * panels_.strip_floats;
    return strips;
  }

  // NOLINTNEXTLINE(readability-non-const-parameter): written through the product.
  GemmProduct AsProduct(const StripsView& strips, const float* a, float* y,
                        Supervisor* supervisor) const {
    return {.kernels = gemm_,
            .values = values_,
            .packed = strips,
            .activation = Activation::kNone,
            .rows = job_.rows,
            .x = {DType::kF32, a, job_.depth},
            .y = {DType::kF32, y, job_.columns},
            .supervisor = supervisor};
  }

  const MatmulJob& job_;
  const MatmulKernels& kernels_;
  const GemmKernels& gemm_;
  const ValueKernels& values_;
  Panels panels_;
};

}  // namespace

int64_t MatmulScratchBytes(const MatmulJob& job, Isa isa) {
  return Product(job, isa, 1).ScratchBytes();
}

absl::Status RunMatmul(const MatmulJob& job, ThreadPool& pool, const RunOptions& options) {
  return Product(job, options.isa, pool.threads()).Run(pool, options.limits.supervisor);
}

}  // namespace lanewise
