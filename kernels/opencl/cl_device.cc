#include "kernels/opencl/cl_device.h"

#include <mutex>
#include <optional>

#include "kernels/base/sizes.h"
#include "kernels/base/status_macros.h"
#include "kernels/opencl/programs.cl.h"
#include "kernels/opencl/queue.h"
#include "kernels/ops/elementwise/kernel_table.h"
#include "kernels/ops/reduce/reduce.h"

namespace lanewise {
namespace {

constexpr int64_t kFloat = sizeof(float);

template <typename Enum>
cl_int Code(Enum value) {
  return static_cast<cl_int>(value);
}

struct Program {
  Program(const cl::Context& context, DType dtype) : program(context, kOpenClPrograms) {
    std::string options = dtype == DType::kF32 ? "-DT=float -DLANES=16" : "-DT=double -DLANES=8";
    const std::pair<const char*, int64_t> constants[] = {
        {"ADD", Code(ElementwiseOp::kAdd)},
        {"SUBTRACT", Code(ElementwiseOp::kSubtract)},
        {"PAIR_MIN", Code(ElementwiseOp::kMin)},
        {"PAIR_MAX", Code(ElementwiseOp::kMax)},
        {"SUM", Code(ReduceOp::kSum)},
        {"SUM_SQUARES", Code(ReduceOp::kSumSquares)},
        {"ROW_MIN", Code(ReduceOp::kMin)},
        {"ARGMAX", Code(ReduceOp::kArgmax)},
        {"ERROR_COUNT", Code(ReduceOp::kErrorCount)},
        {"PIECE", kReducePiece},
        {"F32", Code(DType::kF32)},
        {"F16", Code(DType::kF16)}};
    for (const auto& [name, value] : constants) absl::StrAppend(&options, " -D", name, "=", value);
    program.build((options + " -w").c_str());
    elementwise = cl::Kernel(program, "elementwise");
    mark = cl::Kernel(program, "mark");
    fold_pieces = cl::Kernel(program, "fold_pieces");
    join_numbers = cl::Kernel(program, "join_numbers");
  }

  cl::Program program;
  cl::Kernel elementwise;
  cl::Kernel mark;
  cl::Kernel fold_pieces;
  cl::Kernel join_numbers;
};

struct ClMemory final : Device::Memory {
  cl::Buffer buffer;
};

const cl::Buffer& BufferOf(const Device::Memory& memory) {
  return static_cast<const ClMemory&>(memory).buffer;
}

class ClDevice final : public Device {
 public:
  explicit ClDevice(const cl::Device& device)
      : name_(device.getInfo<CL_DEVICE_NAME>()),
        queue_(device),
        f32_(queue_.context(), DType::kF32),
        repeat_row_(f32_.program, "repeat_row"),
        multiply_(f32_.program, "multiply"),
        scan_(f32_.program, "scan") {
    if (HasF64(device)) f64_.emplace(queue_.context(), DType::kF64);
  }

  std::string name() const override { return name_; }
  bool Computes(DType dtype) const override { return dtype == DType::kF32 || f64_; }

  absl::StatusOr<std::shared_ptr<const Memory>> Keep(absl::string_view bytes) override {
    return CatchingClErrors([&]() -> absl::StatusOr<std::shared_ptr<const Memory>> {
      auto memory = std::make_shared<ClMemory>();
      memory->buffer = cl::Buffer(queue_.context(), CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR,
                                  bytes.size(), const_cast<char*>(bytes.data()));
      return memory;
    });
  }

  absl::Status Dense(const DenseArgs& args) override {
    return Exclusively([&] {
      const int64_t count = args.rows * args.outputs;
      const cl::Buffer& x = queue_.Send(Queue::kA, args.x, args.rows * args.inputs * kFloat);
      const cl::Buffer& y = queue_.Room(Queue::kY, count * kFloat);
      queue_.Launch(repeat_row_, count, count, args.outputs, BufferOf(args.bias), y);
      Start({1, args.rows, args.inputs, args.outputs, false, true}, x, BufferOf(args.weights), y,
            /*adds_to_y=*/true);
      queue_.Fetch(y, count * kFloat, args.sums);
    });
  }

  absl::Status Scan(const ScanArgs& args) override {
    return Exclusively([&] {
      const int64_t bytes = args.queries * args.scores_stride * kFloat;
      const cl::Buffer& x = queue_.Send(Queue::kA, args.x, args.queries * args.width * kFloat);
      const cl::Buffer& scores = queue_.Room(Queue::kY, bytes);
      queue_.Launch(scan_, args.rows * args.queries, Code(args.dtype), args.rows, args.width / 16,
                    args.queries, BufferOf(args.weights), BufferOf(args.bias), x, scores,
                    args.scores_stride);
      queue_.Fetch(scores, bytes, args.scores);
    });
  }

  absl::Status Elementwise(const ElementwiseArgs& args) override {
    return Exclusively([&] {
      const int64_t size = DTypeSize(args.dtype);
      const int64_t bytes = args.count * size;
      const cl::Buffer& a = queue_.Send(Queue::kA, args.a, args.a_repeats ? size : bytes);
      const cl::Buffer& b = args.op == ElementwiseOp::kSquare
                                ? a
                                : queue_.Send(Queue::kB, args.b, args.b_repeats ? size : bytes);
      const cl::Buffer& y = queue_.Room(Queue::kY, bytes);
      queue_.Launch(ProgramFor(args.dtype).elementwise, args.count, Code(args.op), args.count, a,
                    Code(!args.a_repeats), b, Code(!args.b_repeats), y);
      queue_.Fetch(y, bytes, args.y);
    });
  }

  absl::Status Reduce(const ReduceArgs& args) override {
    return Exclusively(
        [&] { args.dtype == DType::kF32 ? ReduceAs<float>(args) : ReduceAs<double>(args); });
  }

  absl::Status Multiply(const MultiplyArgs& args) override {
    return Exclusively([&] {
      const Product& product = args.product;
      const auto bytes = [&](int64_t rows, int64_t columns) {
        return product.matrices * rows * columns * kFloat;
      };
      const cl::Buffer& a = queue_.Send(Queue::kA, args.a, bytes(product.rows, product.depth));
      const cl::Buffer& b = queue_.Send(Queue::kB, args.b, bytes(product.depth, product.columns));
      const cl::Buffer& y = queue_.Room(Queue::kY, bytes(product.rows, product.columns));
      Start(product, a, b, y, /*adds_to_y=*/false);
      queue_.Fetch(y, bytes(product.rows, product.columns), args.y);
    });
  }

 private:
  template <typename Body>
  absl::Status Exclusively(const Body& body) {
    const std::lock_guard lock(mutex_);
    absl::Status status = CatchingClErrors([&] {
      body();
      return absl::OkStatus();
    });
    if (!status.ok()) queue_.Recover();
    return status;
  }

  // Starts a matrix product. CLBlast takes the matrices that are worth a launch each, and the
  // `multiply` kernel takes the rest all at once.
  void Start(const Product& product, const cl::Buffer& a, const cl::Buffer& b, const cl::Buffer& y,
             bool adds_to_y) {
    constexpr int64_t kWorthALaunch = 1 << 18;
    const int64_t outputs = product.rows * product.columns;
    int64_t done = 0;
    if (product.matrices == 1 || outputs * product.depth >= kWorthALaunch) {
      while (done < product.matrices && queue_.Gemm(product, done, a, b, y, adds_to_y)) ++done;
    }
    if (done == product.matrices) return;
    queue_.Launch(multiply_, (product.matrices - done) * outputs, done * outputs,
                  product.matrices * outputs, product.rows, product.depth, product.columns,
                  Code(product.transpose_a), Code(product.transpose_b), Code(adds_to_y), a, b, y);
  }

  Program& ProgramFor(DType dtype) { return dtype == DType::kF32 ? f32_ : f64_.value(); }

  template <typename T>
  void ReduceAs(const ReduceArgs& args) {
    Program& program = ProgramFor(args.dtype);
    const auto threshold = static_cast<T>(args.threshold);
    const int64_t count = args.rows * args.length;
    const cl::Buffer& a = queue_.Send(Queue::kA, args.a, count * sizeof(T));
    const cl::Buffer& b = args.b == nullptr ? a : queue_.Send(Queue::kB, args.b, count * sizeof(T));
    if (args.op == ReduceOp::kErrorMarks) {
      const cl::Buffer& y = queue_.Room(Queue::kY, count);
      queue_.Launch(program.mark, count, count, a, b, threshold, y);
      return queue_.Fetch(y, count, args.y);
    }
    int64_t pieces = CeilDiv(args.length, kReducePiece);
    cl::Buffer values = queue_.Room(Queue::kWork, args.rows * pieces * sizeof(T));
    cl::Buffer other = queue_.Room(Queue::kMoreWork, args.rows * pieces * sizeof(int64_t));
    queue_.Launch(program.fold_pieces, args.rows * pieces, Code(args.op), args.rows * pieces,
                  args.length, a, b, threshold, values, other);
    if (ReduceOutputType(args.op, args.dtype) == DType::kI64) {
      const cl::Buffer& y = queue_.Room(Queue::kY, args.rows * sizeof(int64_t));
      queue_.Launch(program.join_numbers, args.rows, Code(args.op), args.rows, pieces, values,
                    other, y);
      return queue_.Fetch(y, args.rows * sizeof(int64_t), args.y);
    }
    const ReduceOp join = args.op == ReduceOp::kSumSquares ? ReduceOp::kSum : args.op;
    for (; pieces > 1; std::swap(values, other)) {
      const int64_t length = std::exchange(pieces, CeilDiv(pieces, kReducePiece));
      queue_.Launch(program.fold_pieces, args.rows * pieces, Code(join), args.rows * pieces, length,
                    values, values, threshold, other, other);
    }
    queue_.Fetch(values, args.rows * sizeof(T), args.y);
  }

  const std::string name_;
  std::mutex mutex_;  // Guards the queue, and the kernels' arguments.
  Queue queue_;
  Program f32_;
  std::optional<Program> f64_;
  cl::Kernel repeat_row_;
  cl::Kernel multiply_;
  cl::Kernel scan_;
};

// Runs everything once, so that no caller waits for a compiler: CLBlast compiles a routine at its
// first use, and some drivers finish compiling a kernel at its first launch.
absl::Status WarmUp(Device& device) {
  constexpr int64_t kLength = 16;
  alignas(double) const float zeros[4 * kLength] = {};
  alignas(double) float out[4 * kLength] = {};
  const auto* in = reinterpret_cast<const char*>(zeros);
  auto* y = reinterpret_cast<char*>(out);
  for (const DType dtype : {DType::kF32, DType::kF64}) {
    if (!device.Computes(dtype)) continue;
    LANEWISE_RETURN_IF_ERROR(
        device.Elementwise({ElementwiseOp::kAdd, dtype, 1, in, in, false, false, y}));
    for (const ReduceOp op : {ReduceOp::kErrorCount, ReduceOp::kErrorMarks})
      LANEWISE_RETURN_IF_ERROR(device.Reduce({op, dtype, 1, 1, in, in, 0, y}));
  }
  LANEWISE_ASSIGN_OR_RETURN(const auto kept, device.Keep({in, sizeof(zeros)}));
  LANEWISE_RETURN_IF_ERROR(device.Dense({*kept, *kept, 1, kLength, 1, zeros, out}));
  LANEWISE_RETURN_IF_ERROR(device.Scan({*kept, *kept, DType::kF32, 1, kLength, 1, zeros, out, 1}));
  for (int layout = 0; layout < 8; ++layout) {
    const Device::Product product = {1 + layout / 4, 2, 2, 2, layout % 2 == 1, layout / 2 % 2 == 1};
    LANEWISE_RETURN_IF_ERROR(device.Multiply({product, zeros, zeros, out}));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> StartDevice(const cl::Device& device) {
  std::unique_ptr<Device> started = std::make_unique<ClDevice>(device);
  LANEWISE_RETURN_IF_ERROR(WarmUp(*started));
  return started;
}

}  // namespace lanewise
