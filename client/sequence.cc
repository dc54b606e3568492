#include "client/sequence.h"

#include <deque>
#include <mutex>
#include <utility>

#include "client/codec.h"
#include "client/connection.h"

namespace lanewise {

// If the server refuses the chunk that starts the sequence, the next one must start it instead. So
// chunks wait here while a start is unanswered.
class Sequence::Feeder : public std::enable_shared_from_this<Feeder> {
 public:
  Feeder(std::shared_ptr<Connection> connection, std::string model, std::string fingerprint,
         std::chrono::milliseconds timeout)
      : connection_(std::move(connection)),
        stream_(SequenceTransport(connection_)),
        model_(std::move(model)),
        fingerprint_(std::move(fingerprint)),
        timeout_(timeout) {}

  void Add(const LiveChunk& chunk, Done done) {
    // An id is private to its stream, and this stream has no other sequence.
    const RunCall call = {.inputs = {{"codes", chunk.codes}},
                          .parameters = {{"sequence_id", int64_t{1}}, {"sequence_end", chunk.last}},
                          .fingerprint = fingerprint_};
    Unsent unsent = {RunRequestFor(model_, call), chunk.last, std::move(done)};
    const std::lock_guard lock(mutex_);
    unsent_.push_back(std::move(unsent));
    SendWhatCanGo();
  }

  const Connection& connection() const { return *connection_; }

 private:
  enum class Stage { kNew, kStarting, kStarted };
  struct Unsent {
    v1::RunRequest request;
    bool last;
    Done done;
  };

  void SendWhatCanGo() {
    for (; !unsent_.empty() && stage_ != Stage::kStarting; unsent_.pop_front()) {
      Unsent& chunk = unsent_.front();
      const bool starts = stage_ == Stage::kNew;
      if (starts) stage_ = Stage::kStarting;
      (*chunk.request.mutable_parameters())["sequence_start"].set_bool_value(starts);
      stream_->Start(EncodedRequest(chunk.request), timeout_,
                     [self = shared_from_this(), starts, last = chunk.last,
                      done = std::move(chunk.done)](Transport::Reply reply) {
                       if (starts) self->StartWasAnswered(reply.response.ok());
                       absl::StatusOr<Part> part = Decoded<Part>(std::move(reply.response));
                       if (part.ok()) {
                         part->last = last;
                         part->peer = std::move(reply.peer);
                       }
                       done(std::move(part));
                     });
    }
  }

  void StartWasAnswered(bool accepted) {
    const std::lock_guard lock(mutex_);
    stage_ = accepted ? Stage::kStarted : Stage::kNew;
    SendWhatCanGo();
  }

  const std::shared_ptr<Connection> connection_;
  const std::shared_ptr<Transport> stream_;
  const std::string model_;
  const std::string fingerprint_;
  const std::chrono::milliseconds timeout_;
  std::mutex mutex_;  // Guards all below.
  Stage stage_ = Stage::kNew;
  std::deque<Unsent> unsent_;
};

Sequence::Sequence(std::shared_ptr<Connection> connection, std::string model,
                   std::string fingerprint, std::chrono::milliseconds timeout)
    : feeder_(std::make_shared<Feeder>(std::move(connection), std::move(model),
                                       std::move(fingerprint), timeout)) {}

absl::StatusOr<Part> Sequence::Feed(const LiveChunk& chunk) const {
  return WaitFor<Part>(feeder_->connection(), [&](Done done) { Feed(chunk, std::move(done)); });
}

void Sequence::Feed(const LiveChunk& chunk, Done done) const {
  feeder_->Add(chunk, std::move(done));
}

}  // namespace lanewise
