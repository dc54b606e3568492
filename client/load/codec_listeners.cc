// Each listener sends a chunk whenever one is due, as a model that speaks in real time would,
// whether or not those before it have been answered.
#include <algorithm>
#include <list>

#include "client/load/driver.h"
#include "client/load/listeners.h"

namespace lanewise {
namespace {

class CodecAudience : public LoadDriver {
 public:
  CodecAudience(const std::vector<Client>& clients, std::shared_ptr<const Script> script,
                const LoadPlan& plan)
      : LoadDriver(std::move(script), plan), period_(Duration(1 / plan.chunk_rate())) {
    // The first utterances are cut short at random, so that the later ones do not start together.
    std::uniform_int_distribution<int64_t> length(1, script_->length());
    for (int64_t i = 0; i < std::llround(plan.level); ++i)
      listeners_.push_back({clients[i % clients.size()], length(random_)});
  }

 private:
  // The mutex guards all but its sequence.
  struct Utterance {
    Sequence sequence;
    Playback playback;
    std::list<TimePoint> awaited = {};  // When each unanswered chunk was due.
    bool failed = false;  // Its listener starts another, and ignores the rest of this.
  };
  struct Listener {
    Client client;
    int64_t length;  // The chunks in its present or next utterance.
    int64_t position = 0;
    std::shared_ptr<Utterance> utterance = nullptr;
  };

  void Pace() override {
    const auto phases = Phases(listeners_.size(), std::min(period_, end_ - begin_));
    for (TimePoint round = begin_;; round += period_) {
      for (size_t i = 0; i < phases.size(); ++i) {
        const TimePoint due = round + phases[i];
        if (due >= end_) return;
        const bool in_time = Await(due);
        const std::lock_guard lock(mutex_);
        if (!in_time) {
          tally_.unsent = Missed(due, plan_.level * plan_.chunk_rate());
          return;
        }
        Send(listeners_[i], due);
      }
    }
  }

  void Send(Listener& listener, TimePoint due) {
    if (listener.position == 0 || listener.utterance->failed) {
      listener.position = 0;
      listener.utterance = std::make_shared<Utterance>(Utterance{
          script_->OpenSequence(listener.client), Playback(Duration(*plan_.buffer_ms / 1e3))});
    }
    const int64_t position = listener.position++;
    const bool last = listener.position == listener.length || due + period_ >= end_;
    if (last) {
      listener.position = 0;
      listener.length = script_->length();
    }
    const std::shared_ptr<Utterance>& utterance = listener.utterance;
    const auto place = utterance->awaited.insert(utterance->awaited.end(), due);
    utterance->sequence.Feed(
        {script_->CodesAt(position), last},
        [this, self = shared_from_this(), utterance, position, place, due, ticket = OpenCall(due),
         sent = LoadClock::now()](const absl::StatusOr<Part>& part) {
          const TimePoint now = LoadClock::now();
          const auto fault = part.ok() ? script_->Check(position, *part) : std::nullopt;
          const std::lock_guard lock(mutex_);
          utterance->awaited.erase(place);
          CloseCall(ticket, OutcomeOf(part, due, sent, now),
                    utterance->failed ? std::nullopt : fault);
          if (!utterance->failed) Hear(*utterance, part, due, now);
          --in_flight_;
        });
  }

  void Hear(Utterance& utterance, const absl::StatusOr<Part>& part, TimePoint due, TimePoint now) {
    utterance.failed = !part.ok();
    if (part.ok()) {
      const double seconds = plan_.SecondsOf(part->piece());
      utterance.playback.Hear(due, now, seconds, tally_);
      tally_.AddRealTimeFactor(due, now, seconds);
    } else if (absl::IsDeadlineExceeded(part.status()) || utterance.playback.seconds() > 0) {
      utterance.playback.GiveUp(due, now, tally_);
    }
  }

  void Conclude(Tally& tally) override {
    for (Listener& listener : listeners_) {
      const std::shared_ptr<Utterance> utterance = std::move(listener.utterance);
      if (utterance && !utterance->failed && !utterance->awaited.empty())
        utterance->playback.GiveUp(utterance->awaited.front(), LoadClock::now(), tally);
    }
  }

  const LoadClock::duration period_;
  std::vector<Listener> listeners_;
};

}  // namespace

std::shared_ptr<LoadDriver> CodecListeners(const std::vector<Client>& clients,
                                           std::shared_ptr<const Script> script,
                                           const LoadPlan& plan) {
  return std::make_shared<CodecAudience>(clients, std::move(script), plan);
}

}  // namespace lanewise
