// Shares a reduction between threads: by rows if there are many, and otherwise by pieces.
#include <algorithm>
#include <numeric>

#include "kernels/base/sizes.h"
#include "kernels/base/status_macros.h"
#include "kernels/isa/dispatch.h"
#include "kernels/ops/reduce/reduce.h"
#include "kernels/runtime/scratch.h"
#include "kernels/runtime/slices.h"

namespace lanewise {

LANEWISE_DEFINE_DISPATCH(ReduceKernels)

namespace {

constexpr int64_t kBytesPerRange = 512 << 10;  // The least work that is worth waking a thread for.
constexpr int64_t kRowsTogether = 8;           // The most rows that the kernel reads at once.

int64_t PiecesOf(const ReduceArgs& args) { return CeilDiv(args.length, kReducePiece); }

bool GivesIntegers(ReduceOp op) { return op == ReduceOp::kArgmax || op == ReduceOp::kErrorCount; }

// The bytes that the kernel writes for a row.
int64_t RowOutputBytes(const ReduceArgs& args) {
  if (args.op == ReduceOp::kErrorMarks) return args.length;
  return GivesIntegers(args.op) ? sizeof(int64_t) : PiecesOf(args) * DTypeSize(args.dtype);
}

// The arguments for `rows` rows of `length` values, starting at element `first`.
ReduceArgs Part(ReduceArgs args, int64_t first, int64_t rows, int64_t length, char* y) {
  args.a += first * DTypeSize(args.dtype);
  if (args.b != nullptr) args.b += first * DTypeSize(args.dtype);
  args.rows = rows;
  args.length = length;
  args.y = y;
  return args;
}

class Reduction {
 public:
  Reduction(ThreadPool& pool, const RunOptions& options) : pool_(pool), options_(options) {}

  absl::Status Run(const ReduceArgs& args) const {
    const int64_t pieces = PiecesOf(args);
    if (pieces == 1) return ByRows(args);
    if (args.op == ReduceOp::kErrorMarks) return ByPieces(args, 0, args.y);
    // Threads share out the rows if there are enough of them and they are short. Otherwise they
    // share out the pieces of each row.
    const bool by_rows =
        args.rows >= kRowsTogether && args.length * DTypeSize(args.dtype) < kBytesPerRange;
    if (by_rows && GivesIntegers(args.op)) return ByRows(args);

    LANEWISE_ASSIGN_OR_RETURN(const Scratch scratch, Scratch::Borrow(ReduceScratchBytes(args)));
    char* const partials = scratch.data();
    if (GivesIntegers(args.op)) {
      for (int64_t row = 0; row < args.rows; ++row) {
        LANEWISE_ASSIGN_OR_RETURN(reinterpret_cast<int64_t*>(args.y)[row],
                                  IntegerOfRow(args, row, partials));
      }
      return absl::OkStatus();
    }
    if (by_rows) LANEWISE_RETURN_IF_ERROR(ByRows(Part(args, 0, args.rows, args.length, partials)));
    for (int64_t row = 0; !by_rows && row < args.rows; ++row)
      LANEWISE_RETURN_IF_ERROR(ByPieces(args, row, partials + row * RowOutputBytes(args)));
    const ReduceOp join = args.op == ReduceOp::kSumSquares ? ReduceOp::kSum : args.op;
    return Run({join, args.dtype, args.rows, pieces, partials, nullptr, 0, args.y});
  }

 private:
  // Runs the kernel with its rows shared between the threads. y is the kernel's own output, not the
  // op's.
  absl::Status ByRows(const ReduceArgs& args) const {
    const int64_t row_bytes = args.length * DTypeSize(args.dtype);
    const int64_t grain = RoundUp(CeilDiv(kBytesPerRange, row_bytes), kRowsTogether);
    return RunInSlices({args.rows, grain, (row_bytes + 64) * kMultiplyAddsPerByte}, pool_,
                       options_.limits.supervisor, [&](int64_t begin, int64_t end) {
                         ReduceKernelsFor(options_.isa)
                             .reduce(Part(args, begin * args.length, end - begin, args.length,
                                          args.y + begin * RowOutputBytes(args)));
                         return absl::OkStatus();
                       });
  }

  // Runs the kernel on one row, treating each piece as a row so that the threads can share them.
  absl::Status ByPieces(const ReduceArgs& args, int64_t row, char* y) const {
    const int64_t first = row * args.length;
    const ReduceArgs whole = Part(args, first, args.length / kReducePiece, kReducePiece, y);
    const int64_t done = whole.rows * kReducePiece;
    LANEWISE_RETURN_IF_ERROR(ByRows(whole));
    if (done == args.length) return absl::OkStatus();
    return ByRows(
        Part(args, first + done, 1, args.length - done, y + whole.rows * RowOutputBytes(whole)));
  }

  absl::StatusOr<int64_t> IntegerOfRow(ReduceArgs args, int64_t row, char* partials) const {
    if (args.op == ReduceOp::kErrorCount) {
      LANEWISE_RETURN_IF_ERROR(ByPieces(args, row, partials));
      const auto* counts = reinterpret_cast<const int64_t*>(partials);
      return std::accumulate(counts, counts + PiecesOf(args), int64_t{0});
    }
    // The piece that holds the row's argmax is the argmax of the pieces' maxima. Only that piece is
    // searched.
    args.op = ReduceOp::kMax;
    LANEWISE_RETURN_IF_ERROR(ByPieces(args, row, partials));
    args.op = ReduceOp::kArgmax;
    int64_t piece = 0;
    int64_t within = 0;
    LANEWISE_RETURN_IF_ERROR(ByRows({args.op, args.dtype, 1, PiecesOf(args), partials, nullptr, 0,
                                     reinterpret_cast<char*>(&piece)}));
    const int64_t start = piece * kReducePiece;
    LANEWISE_RETURN_IF_ERROR(
        ByRows(Part(args, row * args.length + start, 1, std::min(kReducePiece, args.length - start),
                    reinterpret_cast<char*>(&within))));
    return start + within;
  }

  ThreadPool& pool_;
  const RunOptions& options_;
};

}  // namespace

DType ReduceOutputType(ReduceOp op, DType input) {
  return op == ReduceOp::kErrorMarks ? DType::kU8 : GivesIntegers(op) ? DType::kI64 : input;
}

int64_t ReduceScratchBytes(const ReduceArgs& args) {
  return PiecesOf(args) > 1 ? args.rows * PiecesOf(args) * sizeof(double) : 0;
}

absl::Status RunReduce(const ReduceArgs& args, ThreadPool& pool, const RunOptions& options) {
  return Reduction(pool, options).Run(args);
}

}  // namespace lanewise
