#include "server/schedule/sequences.h"

#include <algorithm>

#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"

namespace lanewise {
namespace {

std::string TextOfId(const Parameter& id) {
  const auto* text = std::get_if<std::string>(&id);
  return text != nullptr ? Quote(*text) : absl::StrCat(std::get<int64_t>(id));
}

// Returns nothing if the call has no id, or if that is 0 or "".
absl::StatusOr<std::optional<Parameter>> SequenceIdOf(const Call& call) {
  if (const auto number = call.IntParameter("sequence_id"); number.ok())
    return number->value_or(0) == 0 ? std::nullopt : std::optional<Parameter>(number->value());
  const std::optional<std::string> text =
      call.StringParameter("sequence_id").value_or(std::nullopt);
  if (!text || text->size() > SequenceChunk::kMaxIdBytes) {
    return Invalid("sequence_id: expected an integer, or a string of up to ",
                   SequenceChunk::kMaxIdBytes, " bytes");
  }
  return text->empty() ? std::nullopt : std::optional<Parameter>(*text);
}

}  // namespace

absl::StatusOr<std::optional<SequenceChunk>> SequenceChunk::Of(const Call& call) {
  LANEWISE_ASSIGN_OR_RETURN(std::optional<Parameter> id, SequenceIdOf(call));
  LANEWISE_ASSIGN_OR_RETURN(const bool starts, call.Flag("sequence_start"));
  LANEWISE_ASSIGN_OR_RETURN(const bool ends, call.Flag("sequence_end"));
  if (id) return SequenceChunk{*std::move(id), starts, ends};
  if (!starts && !ends) return std::nullopt;
  return Invalid(starts ? "sequence_start" : "sequence_end",
                 ": needs a sequence_id that is neither 0 nor empty");
}

std::unique_ptr<Sequences::Arrival> Sequences::Arrive() {
  const std::lock_guard lock(mutex_);
  auto arrival = std::make_unique<Arrival>(shared_from_this(), arrivals_);
  undecided_.insert(undecided_.end(), arrivals_++);
  return arrival;
}

void Sequences::EndIdle(Clock::time_point long_ago) {
  const std::lock_guard lock(mutex_);
  std::erase_if(lines_, [&](const auto& each) {
    return each.second.turns.empty() && each.second.idle_since < long_ago;
  });
}

Sequences::Arrival::~Arrival() {
  const std::lock_guard lock(owner_->mutex_);
  owner_->undecided_.erase(number_);
  owner_->decided_.notify_all();
}

std::shared_ptr<const Model> Sequences::Arrival::ModelOf(const Call& call,
                                                         const SequenceChunk& chunk) const {
  std::unique_lock lock(owner_->mutex_);
  owner_->decided_.wait(lock, [&] { return *owner_->undecided_.begin() == number_; });
  const auto found = owner_->lines_.find({std::string(call.model), chunk.id});
  if (found == owner_->lines_.end()) return nullptr;
  // The chunks that still wait may end the open sequence, and start another with the same id. A
  // chunk that follows only an end keeps the old model, since that end may yet fail.
  const Line& line = found->second;
  std::shared_ptr<const Model> model = line.open ? line.open->model : nullptr;
  bool will_be_open = line.open.has_value();
  for (const Turn* turn : line.turns) {
    if (turn->chunk_.starts && !will_be_open) model = turn->model_;
    will_be_open = (will_be_open || turn->chunk_.starts) && !turn->chunk_.ends;
  }
  return chunk.starts && !will_be_open ? nullptr : model;
}

std::unique_ptr<Sequences::Turn> Sequences::Arrival::Join(
    const Call& call, const SequenceChunk& chunk, std::shared_ptr<const Model> model) const {
  // Declared before the lock, since a Turn's destructor takes the mutex.
  std::unique_ptr<Turn> turn;
  const std::lock_guard lock(owner_->mutex_);
  const auto line = owner_->lines_.try_emplace({std::string(call.model), chunk.id}).first;
  turn = std::make_unique<Turn>(owner_, line, chunk, std::move(model));
  turn->has_come_ = line->second.turns.empty();
  line->second.turns.push_back(turn.get());
  return turn;
}

Sequences::Turn::~Turn() {
  const std::lock_guard lock(owner_->mutex_);
  Line& line = line_->second;
  line.turns.remove(this);
  line.idle_since = Clock::now();
  if (!line.turns.empty()) {
    line.turns.front()->has_come_ = true;
  } else if (!line.open) {
    owner_->lines_.erase(line_);
  }
}

// Only the turn at the front of a line changes its sequence, so it can read that without the lock.
absl::StatusOr<SequenceState*> Sequences::Turn::Begin(
    absl::FunctionRef<absl::StatusOr<std::unique_ptr<SequenceState>>()> start) {
  Line& line = line_->second;
  if (line.open && !chunk_.starts) {
    if (line.open->model == model_) return line.open->state.get();
    return Invalid("sequence_id: this chunk follows a start that was refused, and the sequence ",
                   TextOfId(chunk_.id), " that is open has the weights from before a reload");
  }
  if (line.open) {
    return Invalid("sequence_start: the sequence ", TextOfId(chunk_.id),
                   " is already open on this stream");
  }
  if (!chunk_.starts) {
    return Invalid("sequence_id: no sequence ", TextOfId(chunk_.id),
                   " is open on this stream; it was never started, has ended, or was idle for too "
                   "long (--sequence-timeout)");
  }
  const Budgets& budgets = owner_->budgets_;
  Open open = {.model = model_,
               .place = Lease(budgets.places, {budgets.own_places}),
               .memory = Lease(budgets.memory, {budgets.own_memory, model_->call_memory()})};
  LANEWISE_RETURN_IF_ERROR(open.place.Grow(1));
  LANEWISE_ASSIGN_OR_RETURN(open.state, start());
  LANEWISE_RETURN_IF_ERROR(open.memory.Grow(open.state->bytes));
  return started_.emplace(std::move(open)).state.get();
}

void Sequences::Turn::Commit() {
  std::optional<Open> ended;  // Declared before the lock, so that it is freed after it.
  const std::lock_guard lock(owner_->mutex_);
  std::optional<Open>& open = line_->second.open;
  if (chunk_.starts) open = std::exchange(started_, std::nullopt);
  if (chunk_.ends) ended.swap(open);
}

void Sequences::Turn::Settle() {
  started_.reset();
  std::shared_ptr<const Model> model;  // Declared before the lock, so that it is freed after it.
  const std::lock_guard lock(owner_->mutex_);
  model.swap(model_);
  chunk_.starts = chunk_.ends = false;  // Whatever it was going to do has now happened or failed.
}

}  // namespace lanewise
