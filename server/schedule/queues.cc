#include "server/schedule/queues.h"

#include "server/schedule/batch.h"

namespace lanewise {

int64_t Queues::Length(const Model* model) const {
  const auto found = by_model_.find(model);
  return found == by_model_.end() ? 0 : std::ssize(found->second->jobs);
}

void Queues::Add(std::unique_ptr<Job> job) {
  const auto [found, added] = by_model_.try_emplace(job->model.get());
  if (added) found->second = turns_.insert(turns_.end(), Queue{job->model.get()});
  found->second->jobs.push_back(std::move(job));
  ++length_;
}

Jobs Queues::TakeFrom(Queue& queue, int64_t most_work, Jobs& dropped) {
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
    const bool fits = taken.empty() ? !job.row_axes || !queue.batch_running
                                    : job.row_axes && rows + job.rows <= kMostBatchRows &&
                                          CanJoin(*taken[0], job);
    if (!fits || job.work > most_work) {
      ++next;
      continue;
    }
    move_to(taken);
    if (!job.row_axes) break;
    queue.batch_running = true;
    rows += job.rows;
    most_work -= job.work;
  }
  return taken;
}

void Queues::EndTurn(Turns::iterator queue) {
  if (queue->jobs.empty() && !queue->batch_running) {
    by_model_.erase(queue->model);
    turns_.erase(queue);
  } else {
    turns_.splice(turns_.end(), turns_, queue);
  }
}

Jobs Queues::Take(int64_t most_work, Jobs& dropped) {
  for (auto next = turns_.begin(); next != turns_.end();) {
    const auto queue = next++;
    Jobs taken = TakeFrom(*queue, most_work, dropped);
    if (!taken.empty() || (queue->jobs.empty() && !queue->batch_running)) EndTurn(queue);
    if (!taken.empty()) return taken;
  }
  return {};
}

void Queues::Release(const Jobs& taken) {
  if (taken.empty() || !taken[0]->row_axes) return;
  const Turns::iterator queue = by_model_.at(taken[0]->model.get());
  queue->batch_running = false;
  EndTurn(queue);
}

}  // namespace lanewise
