// A listener's next sentence is due one sentence's length after the last one was due. So each asks
// for exactly a second of audio in each second, however slowly the server answers, and a backlog
// shows as a later first audio.
#include <algorithm>
#include <condition_variable>
#include <map>

#include "client/load/driver.h"
#include "client/load/listeners.h"

namespace lanewise {
namespace {

using namespace std::chrono_literals;

// A listener waits this long after a failure, so that refusals do not become a load of their own.
constexpr auto kPauseAfterFailure = 250ms;

class VoiceAudience : public LoadDriver {
 public:
  VoiceAudience(const std::vector<Client>& clients, std::shared_ptr<const Script> script,
                const LoadPlan& plan)
      : LoadDriver(std::move(script), plan) {
    for (int64_t i = 0; i < std::llround(plan.level); ++i)
      listeners_.push_back({clients[i % clients.size()], i % script_->length()});
  }

 private:
  struct Listener {
    Client client;
    int64_t position;
    // The rest is about its present sentence. It has one for as long as it has `parts`.
    std::optional<Parts> parts = std::nullopt;
    Ticket ticket = {};
    TimePoint due = {};
    TimePoint ready = {};  // When the sentence before had all come.
    TimePoint sent = {};
    Playback playback = Playback();
    std::vector<Part> received = {};  // Only if they are to be checked.
  };

  // Sentences that are due after the end are sent too, but not measured, until the last measured
  // one has come. Without them it would have the server to itself.
  void Pace() override {
    std::unique_lock lock(mutex_);
    // Starts that are spread over one sentence's length come at the same rate as all later ones.
    const auto phases =
        Phases(listeners_.size(), std::min(Duration(plan_.sentence_seconds), end_ - begin_));
    for (size_t i = 0; i < phases.size(); ++i)
      waiting_.emplace(begin_ + phases[i] - phases[0], &listeners_[i]);
    while (!interrupted_) {
      const TimePoint now = LoadClock::now();
      const TimePoint due = waiting_.empty() ? TimePoint::max() : waiting_.begin()->first;
      if (due >= end_ && speaking_before_end_ == 0) break;
      if (due > now) {
        wake_.wait_until(lock, std::min(due, now + 50ms));
        continue;
      }
      Begin(*waiting_.extract(waiting_.begin()).mapped(), due, now);
    }
    if (!interrupted_) CancelAll();
  }

  void Begin(Listener& listener, TimePoint due, TimePoint now) {
    if (due < end_ && Over(now)) {
      // The listener is so far behind that the load has ended.
      tally_.unsent += tally_.Measures(due) ? 1 : 0;
      Playback().GiveUp(due, now, tally_);
      due = now;
    }
    if (tally_.Measures(due)) tally_.lag.Record(now - std::max(due, listener.ready));
    speaking_before_end_ += due < end_ ? 1 : 0;
    listener.due = due;
    listener.sent = now;
    listener.ticket = OpenCall(due);
    listener.playback = Playback(Duration(*plan_.buffer_ms / 1e3));
    listener.parts = listener.client.RunParts(script_->model(), script_->CallAt(listener.position));
    AskForPart(listener);
  }

  void AskForPart(Listener& listener) {
    listener.parts->Next([this, self = shared_from_this(), &listener](absl::StatusOr<Part> part) {
      const TimePoint now = LoadClock::now();
      const std::optional<std::string> fault = part.ok() ? Check(listener, *part) : std::nullopt;
      const std::lock_guard lock(mutex_);
      if (part.ok()) {
        listener.playback.Hear(listener.due, now, plan_.SecondsOf(part->piece()), tally_);
        if (!part->last) return AskForPart(listener);
        tally_.AddRealTimeFactor(listener.due, now, listener.playback.seconds());
      } else if (absl::IsDeadlineExceeded(part.status()) || listener.playback.seconds() > 0) {
        listener.playback.GiveUp(listener.due, now, tally_);
      }
      CloseCall(listener.ticket, OutcomeOf(part, listener.due, listener.sent, now), fault);
      Requeue(listener, part.ok(), now);
      --in_flight_;
    });
  }

  std::optional<std::string> Check(Listener& listener, const Part& part) const {
    if (!script_->checks()) return std::nullopt;
    listener.received.push_back(part);
    if (!part.last) return std::nullopt;
    const absl::StatusOr<RunResult> whole = JoinParts(std::move(listener.received));
    if (!whole.ok()) return std::string(whole.status().message());
    return script_->Check(listener.position, *whole);
  }

  void Requeue(Listener& listener, bool heard, TimePoint now) {
    speaking_before_end_ -= listener.due < end_ ? 1 : 0;
    listener.parts.reset();
    listener.received.clear();
    listener.position = (listener.position + 1) % script_->length();
    listener.ready = now;
    const double seconds = heard ? listener.playback.seconds() : 0;
    waiting_.emplace(seconds > 0 ? listener.due + Duration(seconds) : now + kPauseAfterFailure,
                     &listener);
    wake_.notify_one();
  }

  void Conclude(Tally& tally) override {
    for (const Listener& listener : listeners_) {
      if (listener.parts) listener.playback.GiveUp(listener.due, LoadClock::now(), tally);
    }
    CancelAll();
  }

  void CancelAll() {
    for (Listener& listener : listeners_) {
      if (listener.parts) listener.parts->Cancel();
    }
  }

  // The mutex guards all of these.
  std::vector<Listener> listeners_;
  std::multimap<TimePoint, Listener*> waiting_;  // By when their next sentences are due.
  int64_t speaking_before_end_ = 0;              // Sentences in flight that were due before it.
  std::condition_variable wake_;
};

}  // namespace

std::shared_ptr<LoadDriver> VoiceListeners(const std::vector<Client>& clients,
                                           std::shared_ptr<const Script> script,
                                           const LoadPlan& plan) {
  return std::make_shared<VoiceAudience>(clients, std::move(script), plan);
}

}  // namespace lanewise
