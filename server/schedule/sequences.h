// The sequences of one stream: signals that come a chunk at a time, while the server holds their
// state.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/models/model.h"
#include "server/schedule/timings.h"

namespace lanewise {

// What a call's parameters say of its place in a sequence.
struct SequenceChunk {
  static constexpr size_t kMaxIdBytes = 256;

  // Returns nothing if the call is not part of a sequence. As in Triton, that includes an id of 0
  // or "".
  static absl::StatusOr<std::optional<SequenceChunk>> Of(const Call& call);

  Parameter id;
  bool starts;
  bool ends;
};

// Thread-safe. A caller need not wait for one chunk's reply before it sends the next, so the chunks
// with one model and id stand in a line. A chunk is checked against the sequence's state only when
// it comes to the front, since any chunk before it may yet be refused.
class Sequences : public std::enable_shared_from_this<Sequences> {
 public:
  class Turn;
  class Arrival;

  // Each open sequence takes one of `places`, and its state counts against `memory`.
  struct Budgets {
    Budget& places;
    std::shared_ptr<Share> own_places;  // The connection's share of `places`.
    Budget& memory;
    std::shared_ptr<Share> own_memory;
  };
  explicit Sequences(Budgets budgets) : budgets_(std::move(budgets)) {}

  // Call this for each request of the stream, in the order in which they came.
  std::unique_ptr<Arrival> Arrive();

  // Ends the sequences that have had no chunk since `long_ago`.
  void EndIdle(Clock::time_point long_ago);

 private:
  struct Open {
    // A sequence keeps its model through a reload. This comes first, since it must outlive the
    // state.
    std::shared_ptr<const Model> model;
    std::unique_ptr<SequenceState> state;
    Lease place;
    Lease memory;
  };
  struct Line {
    std::optional<Open> open = std::nullopt;
    std::list<Turn*> turns = {};
    Clock::time_point idle_since = {};
  };
  using Lines = std::map<std::pair<std::string, Parameter>, Line>;

  const Budgets budgets_;
  std::mutex mutex_;
  Lines lines_;
  int64_t arrivals_ = 0;
  std::set<int64_t> undecided_;  // The arrivals that may yet join a line.
  std::condition_variable decided_;
};

// A request that has been read, until it is known whether it joins a line. Several threads parse a
// stream's requests at once, and this keeps one chunk from overtaking another.
class Sequences::Arrival {
 public:
  Arrival(std::shared_ptr<Sequences> owner, int64_t number)
      : owner_(std::move(owner)), number_(number) {}
  Arrival(const Arrival&) = delete;
  Arrival& operator=(const Arrival&) = delete;
  ~Arrival();

  // Waits until every earlier arrival has joined a line or gone. Then returns the model of the
  // sequence that the chunk belongs to. It returns null for a new sequence, which gets the model
  // that the server has now.
  std::shared_ptr<const Model> ModelOf(const Call& call, const SequenceChunk& chunk) const;
  // Puts the chunk at the end of its line. ModelOf must have been called first.
  std::unique_ptr<Turn> Join(const Call& call, const SequenceChunk& chunk,
                             std::shared_ptr<const Model> model) const;

 private:
  std::shared_ptr<Sequences> owner_;
  int64_t number_;
};

// A chunk's place in its line, which it leaves when this dies.
class Sequences::Turn {
 public:
  Turn(std::shared_ptr<Sequences> owner, Lines::iterator line, SequenceChunk chunk,
       std::shared_ptr<const Model> model)
      : owner_(std::move(owner)), line_(line), chunk_(std::move(chunk)), model_(std::move(model)) {}
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn();

  bool has_come() const { return has_come_; }
  bool starts() const { return chunk_.starts; }

  // Begin and Commit may be called only once the turn has come. Begin returns the state that the
  // chunk works on, which `start` makes for a sequence's first chunk.
  absl::StatusOr<SequenceState*> Begin(
      absl::FunctionRef<absl::StatusOr<std::unique_ptr<SequenceState>>()> start);
  // Opens or ends the sequence if the chunk asks for that. Call it once the chunk has been
  // computed.
  void Commit();
  // Call this before the chunk's reply is sent, since its caller may then send more at once. It
  // gives up all that the chunk holds but its place in the line, which keeps the replies in order.
  void Settle();

 private:
  friend class Arrival;

  std::shared_ptr<Sequences> owner_;
  Lines::iterator line_;
  SequenceChunk chunk_;
  std::shared_ptr<const Model> model_;
  std::atomic<bool> has_come_ = false;
  std::optional<Open> started_;
};

}  // namespace lanewise
