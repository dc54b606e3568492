#include "server/rpc/answer.h"

#include <algorithm>

#include "kernels/base/status_macros.h"
#include "server/models/out_of_memory.h"
#include "server/rpc/message_io.h"

namespace lanewise {
namespace {

struct Pending {
  absl::Status Prepare(grpc::ByteBuffer& bytes, Job& job) {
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
    LANEWISE_ASSIGN_OR_RETURN(job.model, backend.store.catalog()->Find(model_name));
    LANEWISE_RETURN_IF_ERROR(request_memory.WaitFor(job.model->call_memory()));
    return exchange.Check(*job.model);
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
  auto pending =
      std::make_shared<Pending>(Pending{backend, std::move(question), std::move(done),
                                        Lease(backend.scheduler.memory(), {job.connection})});
  const absl::Status status = CatchingOutOfMemory([&] { return pending->Prepare(bytes, job); });
  bytes.Clear();
  if (!status.ok()) return pending->Finish(status);
  job.done = [owned = std::move(pending)](absl::StatusOr<Reply> reply) {
    owned->Finish(std::move(reply));
  };
  backend.scheduler.Submit(std::move(job));
}

}  // namespace lanewise
