#include "server/schedule/queues.h"

#include "absl/strings/str_format.h"
#include "kernels/base/quote.h"
#include "server/schedule/batch_plan.h"

namespace lanewise {
namespace {

// Starting a call that will be cancelled part-way would only make the next one late too.
absl::Status CheckWorthStarting(const Job& job, Clock::time_point now) {
  if (absl::Status wanted = job.CheckWanted(now); !wanted.ok()) return wanted;
  if (job.passes > 0 || job.on_trial) return absl::OkStatus();
  // Its cost may have become known while it waited.
  const Clock::duration run = job.timings->PassTime(job.work) * job.passes_left();
  const Clock::duration waited = now - job.arrived;
  return std::min(WithMargin(run), run + waited) <= job.deadline - now ? absl::OkStatus()
                                                                       : TooLate(job, waited, run);
}

// A pass counts only if every call in it took part, which a batch that had to be split may not
// have.
void Measure(const Jobs& jobs) {
  BatchPlan batch(jobs[0]->arrived);
  bool whole = true;
  const Clock::duration took = jobs[0]->last_pass;
  for (const auto& job : jobs) {
    whole &= std::exchange(job->last_pass, {}) == took;
    batch.Add(*job);
    if (job->result && job->result->ok()) job->timings->set_passes(job->passes);
  }
  Timings& timings = *jobs[0]->timings;
  // A pass that was cut short shows only that a whole one takes longer.
  const bool cut_short = jobs[0]->result && !jobs[0]->result->ok();
  if (whole && took.count() > 0 && (!cut_short || took > batch.pass_time()))
    timings.AddPass(batch.work(), took, Clock::now());
}

}  // namespace

absl::Status TooLate(const Job& job, Clock::duration wait, Clock::duration run) {
  const auto ms = [](Clock::duration time) {
    return std::chrono::duration<double, std::milli>(time).count();
  };
  return absl::ResourceExhaustedError(absl::StrFormat(
      "the call cannot meet its deadline of %.1f ms: on this server it takes about %.1f ms to wait "
      "for %s and %.1f ms to run",
      ms(job.deadline - job.arrived), ms(wait), Quote(job.call.model), ms(run)));
}

const Queues::JobList* Queues::WaitingFor(const Model* model) const {
  const auto found = queues_.find(model);
  return found == queues_.end() ? nullptr : &found->second.jobs;
}

void Queues::ForEach(absl::FunctionRef<void(const JobList&)> visit) const {
  for (const auto& [model, queue] : queues_) visit(queue.jobs);
}

Queues::Queue& Queues::QueueOf(const Model* model) {
  const auto [found, added] = queues_.try_emplace(model);
  for (const Lane lane : {kOwnPlace, kBetweenSlices}) {
    if (added) found->second.turn[lane] = turns_[lane].insert(turns_[lane].end(), found->first);
  }
  return found->second;
}

void Queues::Add(std::unique_ptr<Job> job) {
  Queue& queue = QueueOf(job->model.get());
  backlog_ += job->expected;
  auto place = queue.jobs.end();
  while (place != queue.jobs.begin() && (*std::prev(place))->due > job->due) --place;
  queue.jobs.insert(place, std::move(job));
  ++length_;
}

Jobs Queues::TakeFrom(Queue& queue, Clock::time_point due_by, Lane lane, const Room& room,
                      Jobs& dropped) {
  // A free thread does not wait for a batch between slices, whose thread may not come back for
  // more.
  const bool busy = queue.batch_running[kOwnPlace] || queue.batch_running[lane];
  const Clock::time_point now = Clock::now();
  Jobs taken;
  BatchPlan batch(now);
  for (auto next = queue.jobs.begin(); next != queue.jobs.end() && !batch.full();) {
    Job& job = **next;
    const auto move_to = [&](Jobs& jobs) {
      jobs.push_back(std::move(*next));
      next = queue.jobs.erase(next);
      --length_;
    };
    if (const absl::Status worth = CheckWorthStarting(job, now); !worth.ok()) {
      job.result = worth;
      backlog_ -= job.expected;
      move_to(dropped);
    } else if (job.due > due_by || (job.turn != nullptr && !job.turn->has_come()) ||
               (job.rows > 0 && busy) || !batch.Admits(job) ||
               !room.Admits(job, batch.WorkWith(job))) {
      ++next;
    } else {
      batch.Add(job);
      move_to(taken);
    }
  }
  if (taken.empty()) return taken;
  const Job& first = *taken[0];
  queue.batch_running[lane] |= first.rows > 0;
  if (lane == kOwnPlace) {
    // Others need not wait for a job that runs ahead of its time.
    const Clock::duration holds = first.due > now ? Clock::duration() : batch.pass_time();
    running_.push_back({&first, first.model.get(), first.rows > 0, batch.work(), now + holds});
  }
  return taken;
}

void Queues::ForgetIfIdle(const Model* model) {
  const Queue& queue = queues_.at(model);
  if (!queue.jobs.empty() || queue.batch_running[kOwnPlace] || queue.batch_running[kBetweenSlices])
    return;
  for (const Lane lane : {kOwnPlace, kBetweenSlices}) turns_[lane].erase(queue.turn[lane]);
  queues_.erase(model);
}

Jobs Queues::Take(Lane lane, const Room& room, Jobs& dropped) {
  if (length_ == 0) return {};
  Jobs taken = TakeDueBy(Clock::now(), lane, room, dropped);
  if (!taken.empty() || lane == kBetweenSlices) return taken;
  return TakeDueBy(Clock::time_point::max(), lane, room, dropped);
}

Jobs Queues::TakeDueBy(Clock::time_point time, Lane lane, const Room& room, Jobs& dropped) {
  std::list<const Model*>& turns = turns_[lane];
  for (auto next = turns.begin(); next != turns.end();) {
    const Model* const model = *next++;
    Queue& queue = queues_.at(model);
    Jobs taken = TakeFrom(queue, time, lane, room, dropped);
    if (!taken.empty()) turns.splice(turns.end(), turns, queue.turn[lane]);
    ForgetIfIdle(model);
    if (!taken.empty()) return taken;
  }
  return {};
}

void Queues::Release(Lane lane, Jobs& taken) {
  const Model* const model = taken[0]->model.get();
  Queue& queue = QueueOf(model);
  if (taken[0]->rows > 0) queue.batch_running[lane] = false;
  std::erase_if(running_, [&](const Running& each) { return each.first == taken[0].get(); });
  Measure(taken);
  const auto front = queue.jobs.begin();
  for (std::unique_ptr<Job>& job : taken) {
    if (job->result) {
      backlog_ -= job->expected;
    } else {
      queue.jobs.insert(front, std::move(job));
    }
  }
  const auto unfinished = static_cast<int64_t>(std::erase(taken, nullptr));
  length_ += unfinished;
  // Whatever arrived during the pass goes before the next.
  if (unfinished > 0) turns_[lane].splice(turns_[lane].end(), turns_[lane], queue.turn[lane]);
  ForgetIfIdle(model);
}

}  // namespace lanewise
