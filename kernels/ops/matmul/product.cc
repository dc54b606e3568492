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
  Panels(const MatmulCall& call, const GemmKernels& gemm, int threads)
      : few_rows(std::min<int64_t>(call.rows,
                                   call.b.transposed ? kMostRowsByTransposedB : kMostRowsByB)),
        packed(call.rows > few_rows && call.depth <= kMostPackedDepth),
        // The extra line puts a tile's strips in different cache sets.
        strip_floats(RoundUp(call.depth, kStrip) * kStrip + kStrip) {
    int64_t unit = kStrip;
    int64_t most = kMostSumsByB / few_rows;
    if (packed) {
      unit *= gemm.strips_for[std::min<int64_t>(call.rows, gemm.tile_rows)];
      const int64_t bytes =
          call.rows <= kMostRowsForSmallPanels ? kSmallPanelBytes : kLargePanelBytes;
      most = bytes / kFloat / strip_floats * kStrip;
    }
    count = CeilDiv(call.columns, std::max(most / unit * unit, unit));
    if (!packed && call.matrices < threads) count = RoundUp(count, threads);
    columns = std::min(RoundUp(CeilDiv(call.columns, count), unit), RoundUp(call.columns, kStrip));
    count = CeilDiv(call.columns, columns);
  }

  // The strips, and then a bias of zeros.
  int64_t bytes() const {
    return packed ? (columns / kStrip * strip_floats + columns) * kFloat : 0;
  }

  int64_t few_rows;  // How many rows of a go at once if b is not packed.
  bool packed;
  int64_t strip_floats;
  int64_t columns;
  int64_t count;
};

int64_t TransposedABytes(const MatmulCall& call) {
  return call.a.transposed ? call.a.matrices() * call.rows * call.depth * kFloat : 0;
}

class Product {
 public:
  Product(const MatmulCall& call, Isa isa, int threads)
      : call_(call),
        kernels_(MatmulKernelsFor(isa)),
        gemm_(GemmKernelsFor(isa)),
        values_(ValueKernelsFor(isa)),
        panels_(call, gemm_, threads) {}

  int64_t ScratchBytes() const {
    const StripsView strips = StripsAt(nullptr, panels_.columns);
    return TransposedABytes(call_) + panels_.bytes() +
           (panels_.packed ? FloatScratchBytes(AsProduct(strips, nullptr, nullptr, nullptr)) : 0);
  }

  absl::Status Run(ThreadPool& pool, Supervisor* supervisor) const {
    if (!call_.a.transposed) return Multiply(call_.a.values, pool, supervisor);
    LANEWISE_ASSIGN_OR_RETURN(const Scratch scratch, Scratch::Borrow(TransposedABytes(call_)));
    auto* const a = reinterpret_cast<float*>(scratch.data());
    constexpr int64_t kBand = 32;  // Rows of a.
    const int64_t bands = CeilDiv(call_.rows, kBand);
    const int64_t work = kBand * call_.depth * kFloat * kMultiplyAddsPerByte;
    LANEWISE_RETURN_IF_ERROR(RunInSlices(
        {call_.a.matrices() * bands, CeilDiv(kWorkPerRange, work), work}, pool, supervisor,
        [&](int64_t begin, int64_t end) {
          for (int64_t i = begin; i < end; ++i) {
            const int64_t matrix = i / bands * call_.rows * call_.depth;
            const int64_t row = i % bands * kBand;
            values_.transpose({DType::kF32, call_.a.values + matrix + row, call_.rows}, call_.depth,
                              std::min(kBand, call_.rows - row),
                              {DType::kF32, a + matrix + row * call_.depth, call_.depth});
          }
          return absl::OkStatus();
        }));
    return Multiply(a, pool, supervisor);
  }

 private:
  // Small panels go to a thread each. Large ones go in turn, and every thread works on each.
  absl::Status Multiply(const float* a, ThreadPool& pool, Supervisor* supervisor) const {
    const int64_t tasks = call_.matrices * panels_.count;
    const int64_t work = WorkOf(call_.rows, call_.depth, panels_.columns);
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
    const int64_t b_stride = call_.b.transposed ? call_.depth : call_.columns;
    const int64_t y_stride = call_.y_transposed ? 1 : call_.columns;
    const int64_t y_column_stride = call_.y_transposed ? call_.rows : 1;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t matrix = task / panels_.count;
      const int64_t column = task % panels_.count * panels_.columns;
      const int64_t columns = std::min(panels_.columns, call_.columns - column);
      const float* a = all_of_a + call_.MatrixOf(call_.a, matrix) * call_.rows * call_.depth;
      const float* b = call_.b.values +
                       call_.MatrixOf(call_.b, matrix) * call_.depth * call_.columns +
                       column * (call_.b.transposed ? call_.depth : 1);
      float* y = call_.y + matrix * call_.rows * call_.columns + column * y_column_stride;
      for (int64_t row = 0; !panels_.packed && row < call_.rows; row += panels_.few_rows) {
        (call_.b.transposed ? kernels_.by_transposed_b : kernels_.by_b)(
            {a + row * call_.depth, static_cast<int>(std::min(panels_.few_rows, call_.rows - row)),
             call_.depth, b, b_stride, columns, y + row * y_stride, y_stride, y_column_stride});
      }
      if (!panels_.packed) continue;
      if (supervisor != nullptr && task > begin) {
        LANEWISE_RETURN_IF_ERROR(
            supervisor->BetweenSlices(call_.matrices * call_.rows * call_.depth * call_.columns));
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
    const int64_t used = call_.depth * kStrip;
    std::fill_n(memory + strips * strip_floats, strips * kStrip, 0);
    const int64_t grain = CeilDiv(kWorkPerRange, used * kFloat * kMultiplyAddsPerByte);
    // Narrow ranges would read a row-major b in short runs.
    pool.ParallelForRanges(strips, std::max<int64_t>(grain, 16), [&](int64_t begin, int64_t end) {
      for (int64_t strip = begin; strip < end; ++strip) {
        float* const to = memory + strip * strip_floats;
        const int64_t width = std::min(kStrip, columns - strip * kStrip);
        std::fill(to + (call_.b.transposed && width < kStrip ? 0 : used),
                  to + strip_floats - kStrip, 0);
        if (!call_.b.transposed) continue;
        values_.transpose({DType::kF32, b + strip * kStrip * call_.depth, call_.depth}, width,
                          call_.depth, {DType::kF32, to, kStrip});
      }
      if (call_.b.transposed) return;
      gemm_.pack_strips(b + begin * kStrip, call_.columns, call_.depth,
                        std::min(end * kStrip, columns) - begin * kStrip,
                        memory + begin * strip_floats, strip_floats);
    });
  }

  StripsView StripsAt(const float* memory, int64_t columns) const {
    StripsView strips = {{DType::kF32, columns, call_.depth, panels_.strip_floats * kFloat},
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
            .rows = call_.rows,
            .x = {DType::kF32, a, call_.depth},
            .y = {DType::kF32, y, call_.columns},
            .supervisor = supervisor};
  }

  const MatmulCall& call_;
  const MatmulKernels& kernels_;
  const GemmKernels& gemm_;
  const ValueKernels& values_;
  Panels panels_;
};

}  // namespace

int64_t MatmulScratchBytes(const MatmulCall& call, Isa isa) {
  return Product(call, isa, 1).ScratchBytes();
}

absl::Status RunMatmul(const MatmulCall& call, ThreadPool& pool, const RunOptions& options) {
  return Product(call, options.isa, pool.threads()).Run(pool, options.limits.supervisor);
}

}  // namespace lanewise
