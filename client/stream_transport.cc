// Many calls on one gRPC stream. gRPC cannot retry a stream that has had a reply, and knows nothing
// of the calls in it, so their deadlines and further attempts are kept here.
#include <algorithm>
#include <array>
#include <future>
#include <map>
#include <mutex>
#include <set>
#include <tuple>
#include <vector>

#include "absl/algorithm/container.h"
#include "client/connection.h"
#include "client/transport.h"
#include "google/protobuf/io/coded_stream.h"
#include "grpcpp/alarm.h"
#include "kernels/base/status_macros.h"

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
  explicit Multiplexer(std::shared_ptr<Connection> connection)
      : connection_(std::move(connection)) {}

  void Add(const EncodedRequest& request, milliseconds timeout, Transport::Done done) {
    const Clock::time_point now = Clock::now();
    const std::lock_guard lock(mutex_);
    if (link_ && calls_.empty() && now - link_->opened > connection_->options().stream_renewal)
      Drop();
    const Clock::time_point deadline = now + Bounded(timeout);
    calls_.emplace(++last_id_, Waiting{request, timeout, deadline, std::move(done)});
    deadlines_.emplace(deadline, last_id_);
    Advance();
  }

  void Close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    Advance();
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
        self->Advance();
      }
      for (auto& [done, reply] : ended) done(std::move(reply));
    });
  }

  // Takes whatever step is now possible.
  void Advance() {
    if (calls_.empty()) {
      if (!closed_) return;
      Drop();
      alarm_.reset();
      return;
    }
    if (!link_ && Clock::now() >= reopen_at_) Open();
    if (link_ && link_->writable) WriteNext();
    const Clock::time_point first_deadline = deadlines_.begin()->first;
    WakeAt(link_ ? first_deadline : std::min(first_deadline, reopen_at_));
  }

  void Open() {
    link_ = std::make_shared<Link>();
    connection_->Prepare(link_->context, std::nullopt);
    link_->stream = connection_->stub().PrepareCall(&link_->context, "/lanewise.v1.Lanewise/Stream",
                                                    &connection_->queue());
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
    constexpr int kMostSent = 64;
    constexpr size_t kMostSentBytes = size_t{16} << 20;
    int sent = 0;
    size_t bytes = 0;
    for (auto call = calls_.begin(); call != next; ++call, ++sent) bytes += call->second.bytes;
    return sent < 2 || (sent < kMostSent && bytes < kMostSentBytes);
  }

  void WriteNext() {
    const auto next = calls_.upper_bound(link_->last_written);
    if (next == calls_.end() || !HasRoomBefore(next)) return;
    const auto& [id, call] = *next;
    link_->writable = false;
    link_->last_written = id;
    const auto left = std::chrono::ceil<milliseconds>(call.deadline - Clock::now());
    // If it fails, so does the read.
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
    if (const absl::Status status = Parse(link_->incoming, response); !status.ok()) {
      Drop();
      while (!calls_.empty()) End(calls_.begin(), {status}, ended);
      return;
    }
    backoff_ = {};
    const auto call = calls_.find(response.id());
    if (call == calls_.end()) return;  // It has expired.
    if (response.has_error()) {
      const grpc::Status error(static_cast<grpc::StatusCode>(response.error().code()),
                               response.error().message());
      return End(call,
                 {error.ok() ? absl::InternalError("malformed reply: an error with no code")
                             : connection_->Explain(error, call->second.timeout)},
                 ended);
    }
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
    // The server never ends a stream with the last two. A proxy does, when it loses a replica.
    const bool lost = absl::c_linear_search(
        std::array{grpc::UNAVAILABLE, grpc::CANCELLED, grpc::UNKNOWN, grpc::INTERNAL},
        status.error_code());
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
    const Clock::time_point now = Clock::now();
    while (!deadlines_.empty() && deadlines_.begin()->first <= now) {
      const auto call = calls_.find(deadlines_.begin()->second);
      End(call, {connection_->Explain({grpc::DEADLINE_EXCEEDED, ""}, call->second.timeout)}, ended);
    }
  }

  void End(Calls::iterator call, Transport::Reply reply, Ended& ended) {
    ended.emplace_back(std::move(call->second.done), std::move(reply));
    deadlines_.erase({call->second.deadline, call->first});
    calls_.erase(call);
  }

  const std::shared_ptr<Connection> connection_;
  std::mutex mutex_;  // Guards all below, and the links.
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
  explicit Stream(std::shared_ptr<Connection> connection)
      : connection_(std::move(connection)), calls_(std::make_shared<Multiplexer>(connection_)) {}
  ~Stream() override { calls_->Close(); }

  absl::StatusOr<v1::StreamResponse> Call(const EncodedRequest& request,
                                          milliseconds timeout) override {
    if (connection_->OnOwnThread()) {
      return absl::FailedPreconditionError(
          "a blocking call on a stream would never return to a callback; use Async");
    }
    const auto promise = std::make_shared<std::promise<Reply>>();
    std::future<Reply> future = promise->get_future();
    Start(request, timeout, [promise](Reply reply) { promise->set_value(std::move(reply)); });
    return future.get().response;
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
  return std::make_shared<Stream>(std::move(connection));
}

}  // namespace lanewise
