// Many calls on one gRPC stream. gRPC cannot retry a stream that has had a reply, and knows nothing
// of the calls in it, so their deadlines and further attempts are kept here.
#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <tuple>
#include <vector>

#include "client/connection.h"
#include "client/transport.h"
#include "google/protobuf/io/coded_stream.h"
#include "grpcpp/alarm.h"
#include "kernels/base/status_macros.h"
#include "proto/stream_window.h"

namespace lanewise {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

// A StreamRequest around the request's bytes, which are not copied.
grpc::ByteBuffer Envelop(uint64_t id, milliseconds left, const EncodedRequest& request) {
  using Coder = google::protobuf::io::CodedOutputStream;
  constexpr int kLengthDelimited = 2;
  v1::StreamRequest envelope;
  envelope.set_id(id);
  envelope.set_timeout_ms(std::clamp<int64_t>(left.count(), 1, UINT32_MAX));
  uint8_t start[32];
  uint8_t* end = start + envelope.ByteSizeLong();
  std::ignore = envelope.SerializeWithCachedSizesToArray(start);
  end = Coder::WriteTagToArray(request.route->request_field << 3 | kLengthDelimited, end);
  end = Coder::WriteVarint32ToArray(request.bytes.Length(), end);
  std::vector<grpc::Slice> slices;
  request.bytes.Dump(&slices);
  slices.emplace(slices.begin(), start, end - start);
  return {slices.data(), slices.size()};
}

// Lives until its handle is gone and its last event has happened.
class Multiplexer : public std::enable_shared_from_this<Multiplexer> {
 public:
  Multiplexer(std::shared_ptr<Connection> connection, bool holds_state)
      : connection_(std::move(connection)), holds_state_(holds_state) {}

  void Add(const EncodedRequest& request, milliseconds timeout, Transport::Done done) {
    const Clock::time_point now = Clock::now();
    const std::lock_guard lock(mutex_);
    if (link_ && calls_.empty() && !holds_state_ &&
        now - link_->opened > connection_->options().stream_renewal)
      Drop();
    // After the state is lost a call is due at once, so that the alarm's event fails it.
    const Clock::time_point deadline = state_lost_.ok() ? now + Bounded(timeout) : now;
    calls_.emplace(++last_id_, Waiting{request, timeout, deadline, std::move(done)});
    deadlines_.emplace(deadline, last_id_);
    MakeProgress();
  }

  void Close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    MakeProgress();
  }

 private:
  struct Waiting {
    EncodedRequest request;
    milliseconds timeout;
    Clock::time_point deadline;
    Transport::Done done;
    size_t bytes = request.bytes.Length();
    int attempts = 1;
  };
  using Calls = std::map<uint64_t, Waiting>;
  using Ended = std::vector<std::pair<Transport::Done, Transport::Reply>>;

  // One gRPC stream. Calls are written in the order of their ids.
  struct Link {
    grpc::ClientContext context;
    std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream;
    Clock::time_point opened = Clock::now();
    bool writable = false;
    bool finishing = false;
    uint64_t last_written = 0;
    grpc::ByteBuffer incoming;
    grpc::Status status;
    std::string peer;
  };

  // An event that runs `body` under the lock, and then the callbacks of the calls that it ended.
  template <typename Body>
  Event* Locked(Body body) {
    return NewEvent([self = shared_from_this(), body = std::move(body)](bool ok) {
      Ended ended;
      {
        const std::lock_guard lock(self->mutex_);
        body(ok, ended);
        self->MakeProgress();
      }
      for (auto& [done, reply] : ended) done(std::move(reply));
    });
  }

  // Does whatever can be done now: opens the stream, writes the next call and sets the alarm.
  void MakeProgress() {
    if (calls_.empty()) {
      if (!closed_) return;
      Drop();
      alarm_.reset();
      return;
    }
    if (!link_ && state_lost_.ok() && Clock::now() >= reopen_at_) Open();
    if (link_ && link_->writable) WriteNext();
    const Clock::time_point first_deadline = deadlines_.begin()->first;
    WakeAt(link_ ? first_deadline : std::min(first_deadline, reopen_at_));
  }

  void Open() {
    link_ = std::make_shared<Link>();
    connection_->Prepare(link_->context, std::nullopt);
    link_->stream =
        connection_->stub().PrepareCall(&link_->context, kStreamPath, &connection_->queue());
    link_->stream->StartCall(Locked([this, link = link_](bool ok, Ended&) {
      link->writable = ok;
      Read(link);
    }));
  }

  // Gives up a link that no call needs.
  void Drop() {
    if (link_) std::exchange(link_, nullptr)->context.TryCancel();
  }

  // Calls wait here rather than at the server, which would refuse a long backlog of them. Each is
  // then sent with the time that it really has left.
  bool HasRoomBefore(Calls::const_iterator next) const {
    constexpr size_t kMostSentBytes = size_t{16} << 20;
    int sent = 0;
    size_t bytes = 0;
    for (auto call = calls_.begin(); call != next; ++call, ++sent) bytes += call->second.bytes;
    return sent < 2 || (sent < kStreamWindowCalls && bytes < kMostSentBytes);
  }

  void WriteNext() {
    const auto next = calls_.upper_bound(link_->last_written);
    if (next == calls_.end() || !HasRoomBefore(next)) return;
    const auto& [id, call] = *next;
    link_->writable = false;
    link_->last_written = id;
    const auto left = std::chrono::ceil<milliseconds>(call.deadline - Clock::now());
    // If the write fails then the read fails too, and the error is handled there.
    link_->stream->Write(Envelop(id, left, call.request), Locked([link = link_](bool ok, Ended&) {
                           link->writable = ok && !link->finishing;
                         }));
  }

  void Read(const std::shared_ptr<Link>& link) {
    link->stream->Read(&link->incoming, Locked([this, link](bool ok, Ended& ended) {
      if (!ok) return Finish(link);
      if (link == link_) Deliver(ended);
      Read(link);
    }));
  }

  void Deliver(Ended& ended) {
    v1::StreamResponse response;
    if (const absl::Status status = Parse(link_->incoming, response); !status.ok())
      return FailAll(status, ended);
    backoff_ = {};
    const auto call = calls_.find(response.id());
    if (call == calls_.end()) return;  // It has expired.
    if (response.has_error()) return Fail(call, FailureIn(response.error()), ended);
    any_succeeded_ = true;
    if (link_->peer.empty()) link_->peer = link_->context.peer();
    End(call, {std::move(response), link_->peer}, ended);
  }

  void Finish(const std::shared_ptr<Link>& link) {
    link->finishing = true;
    link->writable = false;
    link->stream->Finish(&link->status, Locked([this, link](bool, Ended& ended) {
      if (link != link_) return;
      link_.reset();
      RetryOrFail(link->status.ok() ? grpc::Status(grpc::UNAVAILABLE, "the server ended the stream")
                                    : link->status,
                  ended);
    }));
  }

  void RetryOrFail(const grpc::Status& status, Ended& ended) {
    const bool lost = LostItsReplica(status);
    if (holds_state_ && any_succeeded_) {
      const grpc::Status cause(lost ? grpc::UNAVAILABLE : status.error_code(),
                               status.error_message());
      return FailAll(connection_->Explain(cause, {}), ended);
    }
    for (auto next = calls_.begin(); next != calls_.end();) {
      const auto call = next++;
      if (lost && ++call->second.attempts <= connection_->options().max_attempts) continue;
      End(call, {connection_->Explain(status, call->second.timeout)}, ended);
    }
    // A stream that was working reopens at once.
    if (calls_.empty()) backoff_ = {};
    reopen_at_ = Clock::now() + backoff_;
    backoff_ = std::clamp(backoff_ * kBackoffFactor, kFirstBackoff, kLongestBackoff);
  }

  // An alarm that is set for sooner stays, so a run of calls with one timeout sets few.
  void WakeAt(Clock::time_point time) {
    if (alarm_ && alarm_time_ <= time) return;
    alarm_ = std::make_unique<grpc::Alarm>();  // The old one's event still happens, but not ok.
    alarm_time_ = time;
    alarm_->Set(&connection_->queue(), std::chrono::system_clock::now() + (time - Clock::now()),
                Locked([this](bool ok, Ended& ended) {
                  if (!ok) return;
                  alarm_.reset();
                  Expire(ended);
                }));
  }

  void Expire(Ended& ended) {
    if (!state_lost_.ok()) return FailAll(state_lost_, ended);
    const Clock::time_point now = Clock::now();
    while (!deadlines_.empty() && deadlines_.begin()->first <= now) {
      const auto call = calls_.find(deadlines_.begin()->second);
      Fail(call, {grpc::DEADLINE_EXCEEDED, ""}, ended);
    }
  }

  void Fail(Calls::iterator call, const grpc::Status& error, Ended& ended) {
    const absl::Status status = connection_->Explain(error, call->second.timeout);
    if (holds_state_ && absl::IsDeadlineExceeded(status)) return FailAll(status, ended);
    End(call, {status}, ended);
  }

  // Gives up the link, and with it any state that the server holds.
  void FailAll(const absl::Status& cause, Ended& ended) {
    if (holds_state_ && state_lost_.ok()) {
      state_lost_ = {cause.code(),
                     absl::StrCat(cause.message(), "; the sequence cannot go on, so open another")};
    }
    Drop();
    while (!calls_.empty()) End(calls_.begin(), {holds_state_ ? state_lost_ : cause}, ended);
  }

  void End(Calls::iterator call, Transport::Reply reply, Ended& ended) {
    ended.emplace_back(std::move(call->second.done), std::move(reply));
    deadlines_.erase({call->second.deadline, call->first});
    calls_.erase(call);
  }

  const std::shared_ptr<Connection> connection_;
  const bool holds_state_;      // Whether this is a SequenceTransport.
  std::mutex mutex_;            // Guards all below, and the links.
  bool any_succeeded_ = false;  // Until then, the server has no state to lose.
  absl::Status state_lost_;
  Calls calls_;
  std::set<std::pair<Clock::time_point, uint64_t>> deadlines_;
  uint64_t last_id_ = 0;
  std::shared_ptr<Link> link_;
  Clock::time_point reopen_at_;
  milliseconds backoff_ = {};
  std::unique_ptr<grpc::Alarm> alarm_;
  Clock::time_point alarm_time_;
  bool closed_ = false;
};

class Stream final : public Transport {
 public:
  Stream(std::shared_ptr<Connection> connection, bool holds_state)
      : connection_(std::move(connection)),
        calls_(std::make_shared<Multiplexer>(connection_, holds_state)) {}
  ~Stream() override { calls_->Close(); }

  absl::StatusOr<v1::StreamResponse> Call(const EncodedRequest& request,
                                          milliseconds timeout) override {
    return WaitFor<v1::StreamResponse>(*connection_, [&](const auto& done) {
      Start(request, timeout, [done](Reply reply) { done(std::move(reply.response)); });
    });
  }

  void Start(const EncodedRequest& request, milliseconds timeout, Done done) override {
    if (!connection_->Refuse(request, done)) calls_->Add(request, timeout, std::move(done));
  }

 private:
  const std::shared_ptr<Connection> connection_;
  const std::shared_ptr<Multiplexer> calls_;
};

}  // namespace

std::shared_ptr<Transport> StreamTransport(std::shared_ptr<Connection> connection) {
  return std::make_shared<Stream>(std::move(connection), /*holds_state=*/false);
}

std::shared_ptr<Transport> SequenceTransport(std::shared_ptr<Connection> connection) {
  return std::make_shared<Stream>(std::move(connection), /*holds_state=*/true);
}

}  // namespace lanewise
