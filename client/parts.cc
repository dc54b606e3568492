// The seed is fixed before the first attempt, and the fingerprint by the first part, so a further
// attempt makes the same samples. It may cut them differently, so what the caller already has is
// counted in samples, not in parts.
#include "client/parts.h"

#include <algorithm>
#include <future>
#include <mutex>
#include <optional>
#include <utility>

#include "client/codec.h"
#include "client/connection.h"
#include "kernels/base/status_macros.h"
#include "proto/wire.h"

namespace lanewise {
namespace {

// A scalar can only be the one part of a graph that does not stream.
int64_t LengthOf(const Tensor& piece) { return piece.shape.empty() ? 1 : piece.shape.back(); }

// The product of all axes but the last. The tensor has at least one element.
int64_t RowsOf(const Tensor& tensor) { return tensor.view().elements() / LengthOf(tensor); }

}  // namespace

class Parts::Reader : public std::enable_shared_from_this<Reader> {
 public:
  Reader(std::shared_ptr<Connection> connection, v1::RunRequest request,
         std::chrono::milliseconds timeout)
      : connection_(std::move(connection)), timeout_(timeout) {
    (*request.mutable_parameters())["parts"].set_bool_value(true);
    *request_.mutable_run() = std::move(request);
    request_.set_id(1);
  }

  void Start() {
    const std::lock_guard lock(mutex_);
    failure_ = connection_->status();
    if (failure_.ok()) Open();
  }

  void Next(Done done) {
    const std::lock_guard lock(mutex_);
    if (asker_ || done_) {
      return Refuse(std::move(done),
                    absl::FailedPreconditionError(done_ ? "the call has no further part"
                                                        : "a part has already been asked for"));
    }
    asker_ = std::move(done);
    if (!failure_.ok()) return RefuseAsker();
    ReadIfAsked();
  }

  void Cancel() {
    const std::lock_guard lock(mutex_);
    if (done_) return;
    Fail(absl::CancelledError("the call was cancelled by its caller"));
    if (asker_) RefuseAsker();
  }

  bool done() const {
    const std::lock_guard lock(mutex_);
    return done_;
  }

  const Connection& connection() const { return *connection_; }

 private:
  // One gRPC stream, to one replica.
  struct Attempt {
    grpc::ClientContext context;
    std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream;
    bool readable = false;
    grpc::ByteBuffer incoming;
    grpc::Status status;
    int64_t received = 0;  // The samples that this attempt has received.
  };

  // An event that runs `body` under the lock, unless the attempt has been given up, and then gives
  // the asker whatever came of it.
  template <typename Body>
  Event* WhileCurrent(Body body) {
    return NewEvent([self = shared_from_this(), attempt = attempt_, body](bool ok) {
      std::unique_lock lock(self->mutex_);
      if (attempt != self->attempt_) return;
      body(ok);
      if (!self->asker_ || (!self->part_ && self->failure_.ok())) return;
      absl::StatusOr<Part> result = absl::UnknownError("");
      if (self->part_) {
        result = *std::exchange(self->part_, std::nullopt);
      } else {
        result = self->failure_;
      }
      self->done_ = !result.ok() || result->last;
      const Done asker = std::exchange(self->asker_, nullptr);
      lock.unlock();
      asker(std::move(result));
    });
  }

  void Open() {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline_ - std::chrono::steady_clock::now());
    request_.set_timeout_ms(std::clamp<int64_t>(left.count(), 1, UINT32_MAX));
    ++attempts_;
    attempt_ = std::make_shared<Attempt>();
    connection_->Prepare(attempt_->context, left);
    attempt_->stream =
        connection_->stub().PrepareCall(&attempt_->context, kStreamPath, &connection_->queue());
    attempt_->stream->StartCall(WhileCurrent([this](bool ok) {
      // If the write fails then the read fails too, and the error is handled there.
      if (ok) attempt_->stream->WriteLast(Serialize(request_), {}, WhileCurrent([](bool) {}));
      attempt_->readable = true;
      ReadIfAsked();
    }));
  }

  void ReadIfAsked() {
    if (!asker_ || !attempt_ || !std::exchange(attempt_->readable, false)) return;
    attempt_->stream->Read(&attempt_->incoming, WhileCurrent([this](bool ok) {
      if (!ok) return FindWhyItEnded();
      if (const absl::Status status = TakeReply(); !status.ok()) Fail(status);
    }));
  }

  void FindWhyItEnded() {
    attempt_->stream->Finish(&attempt_->status, WhileCurrent([this](bool) {
      const grpc::Status status =
          attempt_->status.ok() ? grpc::Status(grpc::UNAVAILABLE, "the server ended the stream")
                                : attempt_->status;
      RetryOrFail(status, LostItsReplica(status));
    }));
  }

  absl::Status TakeReply() {
    v1::StreamResponse response;
    LANEWISE_RETURN_IF_ERROR(Parse(attempt_->incoming, response));
    if (response.has_error()) {
      const grpc::Status error = FailureIn(response.error());
      RetryOrFail(error, error.error_code() == grpc::UNAVAILABLE);
      return absl::OkStatus();
    }
    LANEWISE_ASSIGN_OR_RETURN(Part part, Decoded<Part>(std::move(response)));
    part.peer = attempt_->context.peer();
    request_.mutable_run()->set_fingerprint(part.fingerprint);

    Tensor& piece = part.outputs[0].tensor;
    const int64_t length = LengthOf(piece);
    const int64_t repeated = std::min(delivered_ - attempt_->received, length);
    attempt_->received += length;
    if (part.last && attempt_->received < delivered_) {
      return absl::DataLossError(absl::StrCat(part.peer, " made only ", attempt_->received,
                                              " samples, after another had given ", delivered_));
    }
    if (repeated > 0) {
      if (piece.shape.empty()) return absl::InternalError("malformed reply: a part with no axes");
      piece = SliceLastAxis(piece, repeated, length - repeated);
    }
    delivered_ += length - repeated;

    if (part.last) {
      // The server now ends the stream. Waiting for that spares both sides a cancellation.
      attempt_->stream->Finish(&attempt_->status, WhileCurrent([](bool) {}));
    } else {
      attempt_->readable = true;
    }
    if (part.last || length > repeated) {
      part_ = std::move(part);
    } else {
      ReadIfAsked();
    }
    return absl::OkStatus();
  }

  void RetryOrFail(const grpc::Status& status, bool lost) {
    if (status.error_code() == grpc::DEADLINE_EXCEEDED && delivered_ > 0) {
      return Fail(absl::DeadlineExceededError(absl::StrCat(
          "the last part had not been read within the call's ", timeout_.count(), " ms")));
    }
    if (!lost || attempts_ >= connection_->options().max_attempts)
      return Fail(connection_->Explain(status, timeout_));
    GiveUpAttempt();
    // The first retry starts at once, since a listener may be about to run out of audio.
    connection_->After(backoff_, [self = shared_from_this()] {
      const std::lock_guard lock(self->mutex_);
      if (self->failure_.ok()) self->Open();
    });
    backoff_ = std::clamp(backoff_ * kBackoffFactor, kFirstBackoff, kLongestBackoff);
  }

  void Fail(const absl::Status& status) {
    failure_.Update(status);
    GiveUpAttempt();
  }

  void GiveUpAttempt() {
    if (attempt_) std::exchange(attempt_, nullptr)->context.TryCancel();
  }

  void Refuse(Done done, const absl::Status& status) {
    connection_->After({}, [done = std::move(done), status] { done(status); });
  }

  void RefuseAsker() {
    done_ = true;
    Refuse(std::exchange(asker_, nullptr), failure_);
  }

  const std::shared_ptr<Connection> connection_;
  const std::chrono::milliseconds timeout_;
  const std::chrono::steady_clock::time_point deadline_ =
      std::chrono::steady_clock::now() + Bounded(timeout_);
  mutable std::mutex mutex_;  // Guards all below, and the attempts.
  v1::StreamRequest request_;
  std::shared_ptr<Attempt> attempt_;
  int attempts_ = 0;
  std::chrono::milliseconds backoff_ = {};
  int64_t delivered_ = 0;  // The samples that the caller has been given, over all attempts.
  Done asker_;
  std::optional<Part> part_;  // On its way to the asker.
  absl::Status failure_;
  bool done_ = false;
};

Parts::Parts(std::shared_ptr<Connection> connection, v1::RunRequest request,
             std::chrono::milliseconds timeout) {
  const auto reader = std::make_shared<Reader>(std::move(connection), std::move(request), timeout);
  reader->Start();
  // Pending events keep the reader alive too. So `reader_` has a reference count of its own, whose
  // deleter cancels the call.
  reader_ = std::shared_ptr<Reader>(reader.get(), [reader](Reader*) { reader->Cancel(); });
}

bool Parts::done() const { return reader_->done(); }

absl::StatusOr<Part> Parts::Next() {
  return WaitFor<Part>(reader_->connection(), [this](Done done) { Next(std::move(done)); });
}

void Parts::Next(Done done) { reader_->Next(std::move(done)); }

void Parts::Cancel() { reader_->Cancel(); }

absl::StatusOr<RunResult> JoinParts(std::vector<Part> parts) {
  if (parts.empty()) return Invalid("there are no parts to join");
  if (parts.size() == 1) return RunResult(std::move(parts[0]));
  const Tensor& first = parts[0].piece();
  Shape shape = first.shape;
  int64_t length = 0;
  for (const Part& part : parts) {
    const Tensor& piece = part.piece();
    if (!shape.empty()) shape.back() = LengthOf(piece);
    if (shape.empty() || piece.shape != shape || piece.dtype != first.dtype) {
      return Invalid("cannot join a part of ", DTypeName(piece.dtype), " ",
                     ShapeString(piece.shape), " to one of ", DTypeName(first.dtype), " ",
                     ShapeString(first.shape));
    }
    length += shape.back();
  }
  shape.back() = length;
  Tensor whole = Tensor::Unfilled(first.dtype, shape);
  const int64_t whole_row_bytes = length * DTypeSize(whole.dtype);
  int64_t offset = 0;
  for (const Part& part : parts) {
    const Tensor& piece = part.piece();
    const int64_t row_bytes = LengthOf(piece) * DTypeSize(piece.dtype);
    for (int64_t row = 0; !piece.bytes.empty() && row < RowsOf(piece); ++row)
      piece.bytes.copy(&whole.bytes[row * whole_row_bytes + offset], row_bytes, row * row_bytes);
    offset += row_bytes;
  }
  RunResult result = std::move(parts.back());
  result.outputs[0].tensor = std::move(whole);
  return result;
}

Tensor SliceLastAxis(const Tensor& tensor, int64_t first, int64_t count) {
  Shape shape = tensor.shape;
  shape.back() = count;
  Tensor slice = Tensor::Unfilled(tensor.dtype, shape);
  const int64_t size = DTypeSize(tensor.dtype);
  for (int64_t row = 0; !slice.bytes.empty() && row < RowsOf(slice); ++row) {
    tensor.bytes.copy(&slice.bytes[row * count * size], count * size,
                      (row * LengthOf(tensor) + first) * size);
  }
  return slice;
}

}  // namespace lanewise
