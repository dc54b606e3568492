#include "server/rpc/answer.h"

#include <algorithm>

#include "kernels/base/status_macros.h"
#include "server/models/out_of_memory.h"
#include "server/rpc/message_io.h"

namespace lanewise {
namespace {

struct Pending {
  Pending(Backend& backend, Question question, std::function<void(Answer)> done)
      : backend(backend),
        question(std::move(question)),
        done(std::move(done)),
        request_memory(backend.scheduler.memory(), {this->question.connection}) {}
  Pending(const Pending&) = delete;
  Pending& operator=(const Pending&) = delete;
  // A call in parts has no last answer if its caller goes away between two.
  ~Pending() {
    if (question.exchange != nullptr)
      backend.metrics.CountCall(model_name, absl::StatusCode::kCancelled, nullptr);
  }

  absl::Status Prepare(grpc::ByteBuffer& bytes, Job& job) {
    const std::unique_ptr<Sequences::Arrival> arrival = std::move(question.arrival);
    const Clock::time_point read_at = Clock::now();
    Exchange& exchange = *question.exchange;
    LANEWISE_RETURN_IF_ERROR(ParseRequest(bytes, exchange.request(), request_memory));
    const absl::Status decoded = exchange.Decode(job.call);
    model_name = job.call.model;
    if (const auto timeout = exchange.timeout()) {
      job.deadline = std::min(job.deadline, read_at + *timeout);
      if (question.on_timeout) question.on_timeout(*timeout);
    }
    LANEWISE_RETURN_IF_ERROR(question.refusal);
    LANEWISE_RETURN_IF_ERROR(decoded);
    LANEWISE_ASSIGN_OR_RETURN(job.call.parts, job.call.Flag("parts"));
    LANEWISE_ASSIGN_OR_RETURN(const auto chunk, SequenceChunk::Of(job.call));
    if (arrival == nullptr && (chunk || job.call.parts)) {
      return Invalid(chunk ? "sequence_id" : "parts",
                     ": is only for a call on a stream, such as Stream or ModelStreamInfer");
    }
    if (chunk && job.call.parts)
      return Invalid("parts: is not for a sequence, whose chunks are each answered whole");

    if (chunk) job.model = arrival->ModelOf(job.call, *chunk);
    if (job.model == nullptr) {
      LANEWISE_ASSIGN_OR_RETURN(job.model, backend.store.catalog()->Find(model_name));
    }
    LANEWISE_RETURN_IF_ERROR(request_memory.WaitFor(job.model->call_memory()));
    LANEWISE_RETURN_IF_ERROR(exchange.Check(*job.model));
    if (chunk) job.turn = arrival->Join(job.call, *chunk, job.model);
    return absl::OkStatus();
  }

  void Finish(absl::StatusOr<Reply> reply) {
    Answer answer = {.memory = Lease(backend.scheduler.memory(), {question.connection})};
    answer.status = CatchingOutOfMemory([&] {
      LANEWISE_RETURN_IF_ERROR(reply.status());
      LANEWISE_ASSIGN_OR_RETURN(Exchange::Response response, question.exchange->Encode(*reply));
      answer.bytes = SerializeReply(std::move(response));
      return absl::OkStatus();
    });
    if (!answer.status.ok()) {
      if (Exchange::Response failure = question.exchange->EncodeFailure(answer.status))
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
    question.exchange.reset();
    request_memory.Set(0);
    done(std::move(answer));
  }

  Backend& backend;
  Question question;
  std::function<void(Answer)> done;
  Lease request_memory;
  absl::string_view model_name = {};
};

}  // namespace

void Ask(Backend& backend, grpc::ByteBuffer& bytes, Question question,
         std::function<void(Answer)> done) {
  Job job = {.deadline = question.deadline,
             .cancelled = question.cancelled,
             .connection = question.connection};
  auto pending = std::make_shared<Pending>(backend, std::move(question), std::move(done));
  const absl::Status status = CatchingOutOfMemory([&] { return pending->Prepare(bytes, job); });
  bytes.Clear();
  if (!status.ok()) return pending->Finish(status);
  job.done = [owned = std::move(pending)](absl::StatusOr<Reply> reply) {
    owned->Finish(std::move(reply));
  };
  backend.scheduler.Submit(std::move(job));
}

}  // namespace lanewise
