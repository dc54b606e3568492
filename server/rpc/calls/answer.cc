#include "server/rpc/calls/answer.h"

#include <algorithm>

#include "kernels/base/status_macros.h"
#include "server/memory/budget.h"
#include "server/rpc/calls/message_io.h"

namespace lanewise {
namespace {

// Owns a request from when it is parsed until its last answer has been handed on.
struct Pending {
  Pending(Backend& backend, RequestContext context, std::function<void(Answer)> done)
      : backend(backend),
        context(std::move(context)),
        done(std::move(done)),
        request_memory(backend.scheduler.memory(), {this->context.connection}) {}
  Pending(const Pending&) = delete;
  Pending& operator=(const Pending&) = delete;
  // Counts a call in parts whose caller went away between two parts, since it never gets a last
  // answer.
  ~Pending() {
    if (context.exchange != nullptr)
      backend.metrics.CountCall(model_name, absl::StatusCode::kCancelled, nullptr);
  }

  absl::Status Prepare(grpc::ByteBuffer& bytes, Submission& submission) {
    const std::unique_ptr<Sequences::Arrival> arrival = std::move(context.arrival);
    const Clock::time_point read_at = Clock::now();
    Exchange& exchange = *context.exchange;
    LANEWISE_RETURN_IF_ERROR(ParseRequest(bytes, exchange.request(), request_memory));
    const absl::Status decoded = exchange.Decode(submission.call);
    model_name = submission.call.model;
    if (const auto timeout = exchange.timeout()) {
      submission.deadline = std::min(submission.deadline, read_at + *timeout);
      if (context.on_timeout) context.on_timeout(*timeout);
    }
    LANEWISE_RETURN_IF_ERROR(context.refusal);
    LANEWISE_RETURN_IF_ERROR(decoded);
    LANEWISE_ASSIGN_OR_RETURN(submission.call.parts, submission.call.Flag("parts"));
    LANEWISE_ASSIGN_OR_RETURN(const auto chunk, SequenceChunk::Of(submission.call));
    if (arrival == nullptr && (chunk || submission.call.parts)) {
      return Invalid(chunk ? "sequence_id" : "parts",
                     ": is only for a call on a stream, such as Stream or ModelStreamInfer");
    }
    if (chunk && submission.call.parts)
      return Invalid("parts: is not for a sequence, whose chunks are each answered whole");

    if (chunk) submission.model = arrival->ModelOf(submission.call, *chunk);
    if (submission.model == nullptr) {
      LANEWISE_ASSIGN_OR_RETURN(submission.model, backend.store.catalog()->Find(model_name));
    }
    LANEWISE_RETURN_IF_ERROR(request_memory.WaitFor(submission.model->call_memory()));
    LANEWISE_RETURN_IF_ERROR(exchange.Check(*submission.model));
    if (chunk) submission.turn = arrival->Join(submission.call, *chunk, submission.model);
    return absl::OkStatus();
  }

  void Finish(absl::StatusOr<Reply> reply) {
    Answer answer = {.memory = Lease(backend.scheduler.memory(), {context.connection})};
    answer.status = CatchingOutOfMemory([&] {
      LANEWISE_RETURN_IF_ERROR(reply.status());
      LANEWISE_ASSIGN_OR_RETURN(Exchange::Response response, context.exchange->Encode(*reply));
      answer.bytes = SerializeReply(std::move(response));
      return absl::OkStatus();
    });
    if (!answer.status.ok()) {
      if (Exchange::Response failure = context.exchange->EncodeFailure(answer.status))
        answer.bytes = SerializeReply(std::move(failure));
    }
    if (reply.ok()) answer.memory = std::move(reply->memory);
    answer.memory.Set(static_cast<int64_t>(answer.bytes.Length()));
    if (answer.status.ok() && reply->more) {
      answer.resume = std::move(reply->resume);
      return done(std::move(answer));
    }
    if (reply.ok()) reply->resume = nullptr;  // Its task borrows from the request.
    backend.metrics.CountCall(model_name, answer.status.code(),
                              answer.status.ok() ? &*reply : nullptr);
    // A caller that has its reply may count on the request's memory being free again.
    context.exchange.reset();
    request_memory.Set(0);
    done(std::move(answer));
  }

  Backend& backend;
  RequestContext context;
  std::function<void(Answer)> done;
  Lease request_memory;
  absl::string_view model_name = {};
};

}  // namespace

void AnswerRequest(Backend& backend, grpc::ByteBuffer& bytes, RequestContext context,
                   std::function<void(Answer)> done) {
  Submission submission = {.deadline = context.deadline,
                           .cancelled = context.cancelled,
                           .connection = context.connection};
  auto pending = std::make_shared<Pending>(backend, std::move(context), std::move(done));
  const absl::Status status =
      CatchingOutOfMemory([&] { return pending->Prepare(bytes, submission); });
  bytes.Clear();
  if (!status.ok()) return pending->Finish(status);
  submission.done = [owned = std::move(pending)](absl::StatusOr<Reply> reply) {
    owned->Finish(std::move(reply));
  };
  backend.scheduler.Submit(std::move(submission));
}

}  // namespace lanewise
