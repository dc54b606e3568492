#include "server/schedule/queues.h"

#include "absl/strings/str_format.h"
#include "kernels/base/quote.h"
#include "server/schedule/batch_plan.h"

namespace lanewise {
namespace {

// Starting a call that will be cancelled part-way would only make the next one late too.
absl::Status CheckWorthStarting(const Submission& submission, Clock::time_point now) {
  if (absl::Status wanted = submission.CheckWanted(now); !wanted.ok()) return wanted;
  if (submission.passes > 0 || submission.on_trial) return absl::OkStatus();
  // Its cost may have become known while it waited.
  const Clock::duration run =
      submission.timings->PassTime(submission.work) * submission.passes_left();
  const Clock::duration waited = now - submission.arrived;
  return std::min(WithMargin(run), run + waited) <= submission.deadline - now
             ? absl::OkStatus()
             : TooLate(submission, waited, run);
}

// Adds the batch's pass to its model's timings. That is skipped unless every call took part in the
// same pass, which is not so if the batch failed and was split.
void Measure(const Submissions& submissions) {
  BatchPlan batch(submissions[0]->arrived);
  bool whole = true;
  const Clock::duration took = submissions[0]->last_pass;
  for (const auto& submission : submissions) {
    whole &= std::exchange(submission->last_pass, {}) == took;
    batch.Add(*submission);
    if (submission->result && submission->result->ok())
      submission->timings->set_passes(submission->passes);
  }
  Timings& timings = *submissions[0]->timings;
  // A pass that was cut short shows only that a whole one takes longer.
  const bool cut_short = submissions[0]->result && !submissions[0]->result->ok();
  if (whole && took.count() > 0 && (!cut_short || took > batch.pass_time()))
    timings.AddPass(batch.work(), took, Clock::now());
}

}  // namespace

absl::Status TooLate(const Submission& submission, Clock::duration wait, Clock::duration run) {
  const auto ms = [](Clock::duration time) {
    return std::chrono::duration<double, std::milli>(time).count();
  };
  return absl::ResourceExhaustedError(absl::StrFormat(
      "the call cannot meet its deadline of %.1f ms: on this server it takes about %.1f ms to wait "
      "for %s and %.1f ms to run",
      ms(submission.deadline - submission.arrived), ms(wait), Quote(submission.call.model),
      ms(run)));
}

const Queues::SubmissionList* Queues::WaitingFor(const Model* model) const {
  const auto found = queues_.find(model);
  return found == queues_.end() ? nullptr : &found->second.submissions;
}

void Queues::ForEach(absl::FunctionRef<void(const SubmissionList&)> visit) const {
  for (const auto& [model, queue] : queues_) visit(queue.submissions);
}

Queues::Queue& Queues::QueueOf(const Model* model) {
  const auto [found, added] = queues_.try_emplace(model);
  for (const Lane lane : {kOwnPlace, kBetweenSlices}) {
    if (added) found->second.turn[lane] = turns_[lane].insert(turns_[lane].end(), found->first);
  }
  return found->second;
}

void Queues::Add(std::unique_ptr<Submission> submission) {
  Queue& queue = QueueOf(submission->model.get());
  backlog_ += submission->expected;
  auto place = queue.submissions.end();
  while (place != queue.submissions.begin() && (*std::prev(place))->due > submission->due) --place;
  queue.submissions.insert(place, std::move(submission));
  ++length_;
}

Submissions Queues::TakeFrom(Queue& queue, Clock::time_point due_by, Lane lane, const Room& room,
                             Submissions& dropped) {
  // A batch that runs between slices does not block a free thread, because the thread that runs it
  // may not come back for the model's next batch.
  const bool busy = queue.batch_running[kOwnPlace] || queue.batch_running[lane];
  const Clock::time_point now = Clock::now();
  Submissions taken;
  BatchPlan batch(now);
  for (auto next = queue.submissions.begin(); next != queue.submissions.end() && !batch.full();) {
    Submission& submission = **next;
    const auto move_to = [&](Submissions& submissions) {
      submissions.push_back(std::move(*next));
      next = queue.submissions.erase(next);
      --length_;
    };
    if (const absl::Status worth = CheckWorthStarting(submission, now); !worth.ok()) {
      submission.result = worth;
      backlog_ -= submission.expected;
      move_to(dropped);
    } else if (submission.due > due_by ||
               (submission.turn != nullptr && !submission.turn->has_come()) ||
               (submission.rows > 0 && busy) || !batch.Admits(submission) ||
               !room.Admits(submission, batch.WorkWith(submission))) {
      ++next;
    } else {
      batch.Add(submission);
      move_to(taken);
    }
  }
  if (taken.empty()) return taken;
  const Submission& first = *taken[0];
  queue.batch_running[lane] |= first.rows > 0;
  if (lane == kOwnPlace) {
    // Others need not wait for a call that runs ahead of its time.
    const Clock::duration holds = first.due > now ? Clock::duration() : batch.pass_time();
    running_.push_back({&first, first.model.get(), first.rows > 0, batch.work(), now + holds});
  }
  return taken;
}

void Queues::ForgetIfIdle(const Model* model) {
  const Queue& queue = queues_.at(model);
  if (!queue.submissions.empty() || queue.batch_running[kOwnPlace] ||
      queue.batch_running[kBetweenSlices])
    return;
  for (const Lane lane : {kOwnPlace, kBetweenSlices}) turns_[lane].erase(queue.turn[lane]);
  queues_.erase(model);
}

Submissions Queues::Take(Lane lane, const Room& room, Submissions& dropped) {
  if (length_ == 0) return {};
  Submissions taken = TakeDueBy(Clock::now(), lane, room, dropped);
  if (!taken.empty() || lane == kBetweenSlices) return taken;
  return TakeDueBy(Clock::time_point::max(), lane, room, dropped);
}

Submissions Queues::TakeDueBy(Clock::time_point time, Lane lane, const Room& room,
                              Submissions& dropped) {
  std::list<const Model*>& turns = turns_[lane];
  for (auto next = turns.begin(); next != turns.end();) {
    const Model* const model = *next++;
    Queue& queue = queues_.at(model);
    Submissions taken = TakeFrom(queue, time, lane, room, dropped);
    if (!taken.empty()) turns.splice(turns.end(), turns, queue.turn[lane]);
    ForgetIfIdle(model);
    if (!taken.empty()) return taken;
  }
  return {};
}

void Queues::Release(Lane lane, Submissions& taken) {
  const Model* const model = taken[0]->model.get();
  Queue& queue = QueueOf(model);
  if (taken[0]->rows > 0) queue.batch_running[lane] = false;
  std::erase_if(running_, [&](const Running& each) { return each.first == taken[0].get(); });
  Measure(taken);
  const auto front = queue.submissions.begin();
  for (std::unique_ptr<Submission>& submission : taken) {
    if (submission->result) {
      backlog_ -= submission->expected;
    } else {
      queue.submissions.insert(front, std::move(submission));
    }
  }
  const auto unfinished = static_cast<int64_t>(std::erase(taken, nullptr));
  length_ += unfinished;
  // The model moves to the back, so that other models' calls run before its next pass.
  if (unfinished > 0) turns_[lane].splice(turns_[lane].end(), turns_[lane], queue.turn[lane]);
  ForgetIfIdle(model);
}

}  // namespace lanewise
