// The clients' own threads start the calls that depend on a reply.
#include <atomic>
#include <deque>
#include <mutex>
#include <random>
#include <thread>

#include "client/load/driver.h"

namespace lanewise {
namespace {

using namespace std::chrono_literals;

// Enough for each replica to get a share of a rate.
constexpr int kStreamsAtARate = 12;

class Generator : public LoadDriver {
 public:
  Generator(const std::vector<Client>& clients, std::shared_ptr<const Script> script,
            const LoadPlan& plan)
      : LoadDriver(std::move(script), plan) {
    const int64_t at_a_rate = std::ssize(clients) * (plan.streaming ? kStreamsAtARate : 1);
    const int64_t count = plan.mode == LoadMode::kRate ? at_a_rate : std::llround(plan.level);
    for (int64_t i = 0; i < count; ++i) {
      const Client& client = clients[i % clients.size()];
      senders_.emplace_back(plan.streaming ? client.OpenStream() : Caller(client)).position =
          script_->carries_state() || plan.mode == LoadMode::kSpeech ? 0 : i % script_->length();
    }
  }

 private:
  // A caller or a speech stream, whose calls go one after another. In a load at a rate, only
  // `caller` is used.
  struct Sender {
    explicit Sender(Caller caller) : caller(std::move(caller)) {}

    Caller caller;
    int64_t position = 0;
    std::string state;
    TimePoint frame_due;
    std::atomic<int64_t> frames_owed = 0;
  };

  void Pace() override {
    if (plan_.mode == LoadMode::kRate) PaceCalls();
    if (plan_.mode == LoadMode::kSpeech) PaceFrames();
    if (plan_.mode == LoadMode::kCallers) {
      for (Sender& caller : senders_) Loop(caller);
    }
  }

  void Conclude(Tally& tally) override {
    if (plan_.mode == LoadMode::kSpeech)
      tally.unsent = (tally.frames_due - frames_begun_) * plan_.calls_per_frame;
  }

  void PaceCalls() {
    std::exponential_distribution<double> gap(plan_.level);
    const double length = plan_.warmup_seconds + plan_.seconds;
    double offset = 0;
    for (int64_t n = 0; offset < length; ++n) {
      const TimePoint due = begin_ + Duration(offset);
      if (!Await(due) || !AwaitRoom()) {
        const std::lock_guard lock(mutex_);
        tally_.unsent = Missed(due, plan_.level);
        return;
      }
      Send(senders_[n % senders_.size()].caller, n % script_->length(), "", due,
           [](const RunResult*) {});
      offset = plan_.poisson ? offset + gap(random_) : static_cast<double>(n + 1) / plan_.level;
    }
  }

  bool AwaitRoom() {
    while (in_flight_ > plan_.max_in_flight) {
      if (Over(LoadClock::now())) return false;
      std::this_thread::sleep_for(200us);
      const std::lock_guard lock(mutex_);
      tally_.capped = true;
    }
    return true;
  }

  void Loop(Sender& caller) {
    const TimePoint now = LoadClock::now();
    if (now < end_ && !interrupted_) SendNext(caller, now, [this, &caller](bool) { Loop(caller); });
  }

  void PaceFrames() {
    period_ = Duration(1 / plan_.frame_rate);
    const auto phases = Phases(senders_.size(), period_);
    for (TimePoint round = begin_;; round += period_) {
      for (size_t i = 0; i < phases.size(); ++i) {
        const TimePoint due = round + phases[i];
        if (due >= end_) return;
        const bool in_time = Await(due);
        {
          const std::lock_guard lock(mutex_);
          tally_.frames_due +=
              in_time ? (due >= start_ ? 1 : 0) : Missed(due, plan_.level * plan_.frame_rate);
        }
        if (!in_time) return;
        // A stream that is still at an earlier frame goes on to this one by itself.
        Sender& stream = senders_[i];
        if (stream.frames_owed++ > 0) continue;
        stream.frame_due = due;
        Speak(stream, plan_.calls_per_frame, due);
      }
    }
  }

  void Speak(Sender& stream, int calls_left, TimePoint due) {
    if (calls_left == plan_.calls_per_frame && due >= start_) ++frames_begun_;
    SendNext(stream, due, [this, &stream, calls_left](bool ok) {
      const TimePoint now = LoadClock::now();
      if (ok && calls_left > 1) return Speak(stream, calls_left - 1, now);
      if (ok && stream.frame_due >= start_) {
        const std::lock_guard lock(mutex_);
        tally_.frame_latency.Record(now - stream.frame_due);
        tally_.frames_on_time += now - stream.frame_due <= period_ ? 1 : 0;
      }
      if (Over(now) || --stream.frames_owed == 0) return;
      stream.frame_due += period_;
      Speak(stream, plan_.calls_per_frame, stream.frame_due);
    });
  }

  // Sends the sender's next call. After a failure the sender starts the script again, as it has
  // lost its state.
  template <typename Then>
  void SendNext(Sender& sender, TimePoint due, Then then) {
    Send(sender.caller, sender.position, sender.state, due,
         [this, &sender, then](const RunResult* result) {
           sender.position = result != nullptr ? (sender.position + 1) % script_->length() : 0;
           if (result != nullptr && script_->carries_state())
             sender.state = Script::StateIn(*result);
           then(result != nullptr);
         });
  }

  // `then` gets the result, or null.
  template <typename Then>
  void Send(const Caller& caller, int64_t position, absl::string_view state, TimePoint due,
            Then then) {
    std::unique_lock sending(mutex_);
    const auto ticket = OpenCall(due);
    sending.unlock();
    const EncodedRequest request = script_->Request(position, state);
    caller.Start(request, [this, self = shared_from_this(), position, ticket, due,
                           sent = LoadClock::now(), then](Transport::Reply reply) {
      const TimePoint ended = LoadClock::now();
      const auto result = Decoded<RunResult>(std::move(reply.response));
      const auto fault = result.ok() ? script_->Check(position, *result) : std::nullopt;
      {
        const std::lock_guard lock(mutex_);
        CloseCall(ticket,
                  {due, sent, ended, result.status(), result.ok() ? result->timing : Timing(),
                   std::move(reply.peer)},
                  fault);
      }
      then(result.ok() ? &*result : nullptr);
      --in_flight_;
    });
  }

  std::deque<Sender> senders_;
  LoadClock::duration period_ = {};
  std::atomic<int64_t> frames_begun_ = 0;
};

}  // namespace

std::shared_ptr<LoadDriver> CallGenerator(const std::vector<Client>& clients,
                                          std::shared_ptr<const Script> script,
                                          const LoadPlan& plan) {
  return std::make_shared<Generator>(clients, std::move(script), plan);
}

}  // namespace lanewise
