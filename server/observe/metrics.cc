#include "server/observe/metrics.h"

#include <array>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "prometheus/histogram.h"
#include "prometheus/metric_family.h"

namespace lanewise {
namespace {

using prometheus::ClientMetric;
using prometheus::MetricType;
using Labels = std::vector<ClientMetric::Label>;

constexpr int kStatusCodes = static_cast<int>(absl::StatusCode::kUnauthenticated) + 1;

prometheus::Histogram::BucketBoundaries SecondBuckets() {
  return {1e-5, 3e-5, 1e-4, 3e-4, 0.001, 0.002, 0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.5, 1, 5, 30};
}

class Families {
 public:
  void Add(const char* name, const char* help, MetricType type, Labels labels,
           ClientMetric metric) {
    auto& family =
        by_name_.try_emplace(name, prometheus::MetricFamily{name, help, type}).first->second;
    metric.label = std::move(labels);
    family.metric.push_back(std::move(metric));
  }
  void Add(const char* name, const char* help, Labels labels, double value) {
    ClientMetric metric;
    metric.counter.value = metric.gauge.value = value;
    Add(name, help, absl::EndsWith(name, "_total") ? MetricType::Counter : MetricType::Gauge,
        std::move(labels), metric);
  }

  std::vector<prometheus::MetricFamily> Take() {
    std::vector<prometheus::MetricFamily> all;
    all.reserve(by_name_.size());
    for (auto& [name, family] : by_name_) all.push_back(std::move(family));
    return all;
  }

 private:
  std::map<std::string, prometheus::MetricFamily> by_name_;
};

void AddModel(const std::string& name, const Model& model, Families& families) {
  const auto add = [&](const char* metric, const char* help, int64_t value) {
    families.Add(metric, help, {{"model", name}}, static_cast<double>(value));
  };
  families.Add(
      "lanewise_model_info", "Always 1.",
      {{"model", name}, {"op", model.description().op}, {"fingerprint", model.fingerprint()}}, 1);
  add("lanewise_model_weight_bytes", "Memory held for the weights.",
      model.description().weight_bytes);
  if (const std::optional<HeadStats> stats = model.screening()) {
    add("lanewise_screen_searches_total", "Pairs of a query and a head.", stats->searches);
    add("lanewise_screen_survivors_total", "Rows that the screen could not rule out.",
        stats->survivors);
    add("lanewise_screen_fallbacks_total", "Searches that scanned every row.", stats->full_scans);
  }
}

}  // namespace

struct Metrics::Series {
  void AddTo(const std::string& name, Families& families) const {
    for (int code = 0; code < kStatusCodes; ++code) {
      if (code != 0 && calls[code].Value() == 0) continue;
      families.Add("lanewise_calls_total",
                   "Calls that have ended. The model is empty if it is not known.",
                   {{"model", name},
                    {"status", absl::StatusCodeToString(static_cast<absl::StatusCode>(code))}},
                   calls[code].Value());
    }
    if (name.empty()) return;
    const auto add = [&](const char* metric, const char* help,
                         const prometheus::Histogram& histogram) {
      families.Add(metric, help, MetricType::Histogram, {{"model", name}}, histogram.Collect());
    };
    add("lanewise_queue_seconds", "How long a call waited.", queue);
    add("lanewise_compute_seconds", "How long a call's batch was computed.", compute);
    add("lanewise_batch_calls", "For each call, the calls in its batch.", batch);
  }

  std::array<prometheus::Counter, kStatusCodes> calls;
  prometheus::Histogram queue{SecondBuckets()};
  prometheus::Histogram compute{SecondBuckets()};
  prometheus::Histogram batch{{1, 2, 4, 8, 16, 32, 64}};
};

Metrics::Metrics(const ModelStore& store) : store_(store) {}
Metrics::~Metrics() = default;

void Metrics::Prune(const Catalog& catalog) const {
  std::erase_if(series_, [&](const auto& entry) {
    return !entry.first.empty() && !catalog.Has(entry.first);
  });
}

void Metrics::CountCall(absl::string_view model, absl::StatusCode code, const Reply* reply) {
  const auto catalog = store_.catalog();
  if (!catalog->Has(model)) model = "";
  std::unique_lock lock(mutex_);
  auto found = series_.find(model);
  if (found == series_.end()) {
    if (series_.size() > 2 * catalog->entries.size()) Prune(*catalog);
    found = series_.emplace(model, std::make_shared<Series>()).first;
  }
  const std::shared_ptr<Series> series = found->second;
  lock.unlock();
  series->calls.at(static_cast<int>(code)).Increment();
  if (reply == nullptr) return;
  series->queue.Observe(static_cast<double>(reply->queue_us) * 1e-6);
  series->compute.Observe(static_cast<double>(reply->compute_us) * 1e-6);
  series->batch.Observe(static_cast<double>(reply->batch_calls));
}

std::vector<prometheus::MetricFamily> Metrics::Collect() const {
  const auto catalog = store_.catalog();
  std::unique_lock lock(mutex_);
  Prune(*catalog);
  // A series that starts at zero lets its first calls show up in a rate.
  for (const auto& [name, entry] : catalog->entries) {
    if (!series_.contains(name)) series_.emplace(name, std::make_shared<Series>());
  }
  const auto series = series_;
  lock.unlock();

  Families families;
  for (const auto& [name, each] : series) each->AddTo(name, families);
  for (const auto& [name, entry] : catalog->entries) AddModel(name, *entry.model, families);
  for (const int succeeded : {0, 1}) {
    families.Add("lanewise_reloads_total", "Reloads of the manifest.",
                 {{"result", succeeded == 1 ? "ok" : "failed"}}, reloads_[succeeded].Value());
  }
  for (const Reading& reading : readings_)
    families.Add(reading.name, reading.help, {}, static_cast<double>(reading.read()));
  return families.Take();
}

}  // namespace lanewise
