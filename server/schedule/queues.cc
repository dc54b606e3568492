#include "server/schedule/queues.h"

namespace lanewise {

int64_t Queues::Length(const Model* model) const {
  const auto found = queues_.find(model);
  return found == queues_.end() ? 0 : std::ssize(found->second.jobs);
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
  queue.jobs.push_back(std::move(job));
  ++length_;
}

Jobs Queues::TakeFrom(Queue& queue, Lane lane, int64_t most_work, Jobs& dropped) {
  // A free thread does not wait for a batch between slices, whose thread may not come back for
  // more.
  const bool busy = queue.batch_running[kOwnPlace] || queue.batch_running[lane];
  const Clock::time_point now = Clock::now();
  Jobs taken;
  int64_t rows = 0;
  for (auto next = queue.jobs.begin(); next != queue.jobs.end() && rows < kMostBatchRows;) {
    Job& job = **next;
    const auto move_to = [&](Jobs& jobs) {
      jobs.push_back(std::move(*next));
      next = queue.jobs.erase(next);
      --length_;
    };
    if (const absl::Status wanted = job.CheckWanted(now); !wanted.ok()) {
      job.result = wanted;
      move_to(dropped);
      continue;
    }
    const bool fits = taken.empty() ? job.rows == 0 || !busy
                                    : job.rows > 0 && rows + job.rows <= kMostBatchRows &&
                                          job.model->CanShare(taken[0]->call, job.call);
    const int64_t work = job.work - (taken.empty() ? 0 : job.model->SharedWork());
    if (!fits || work > most_work) {
      ++next;
      continue;
    }
    move_to(taken);
    if (job.rows == 0) break;
    queue.batch_running[lane] = true;
    rows += job.rows;
    most_work -= work;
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

Jobs Queues::Take(Lane lane, int64_t most_work, Jobs& dropped) {
  std::list<const Model*>& turns = turns_[lane];
  for (auto next = turns.begin(); next != turns.end();) {
    const Model* const model = *next++;
    Queue& queue = queues_.at(model);
    Jobs taken = TakeFrom(queue, lane, most_work, dropped);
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
  const auto front = queue.jobs.begin();
  for (std::unique_ptr<Job>& job : taken) {
    if (!job->result) queue.jobs.insert(front, std::move(job));
  }
  const auto unfinished = static_cast<int64_t>(std::erase(taken, nullptr));
  length_ += unfinished;
  // Whatever arrived during the pass goes before the next.
  if (unfinished > 0) turns_[lane].splice(turns_[lane].end(), turns_[lane], queue.turn[lane]);
  ForgetIfIdle(model);
}

}  // namespace lanewise
