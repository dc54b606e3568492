// Prometheus metrics.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "prometheus/collectable.h"
#include "prometheus/counter.h"
#include "server/models/store.h"
#include "server/schedule/submission.h"

namespace lanewise {

// Thread-safe. Only a model that is loaded has series, so callers cannot add labels.
class Metrics final : public prometheus::Collectable {
 public:
  // A value that is read at each scrape. A name that ends in _total is a counter's.
  struct Reading {
    const char* name;
    const char* help;
    std::function<int64_t()> read;
  };

  explicit Metrics(const ModelStore& store);
  ~Metrics() override;

  // `reply` is null if the call failed. A name that is not a loaded model's is counted under the
  // label "".
  void CountCall(absl::string_view model, absl::StatusCode code, const Reply* reply);
  void CountReload(bool succeeded) { reloads_[succeeded ? 1 : 0].Increment(); }
  // Readings must all be added before the first scrape.
  void Add(Reading reading) { readings_.push_back(std::move(reading)); }

  std::vector<prometheus::MetricFamily> Collect() const override;

 private:
  struct Series;

  // Drops the series of models that have been unloaded. The caller holds the mutex.
  void Prune(const Catalog& catalog) const;

  const ModelStore& store_;
  prometheus::Counter reloads_[2];
  std::vector<Reading> readings_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, std::shared_ptr<Series>, std::less<>> series_;
};

}  // namespace lanewise
