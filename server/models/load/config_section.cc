#include "server/models/load/config_section.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "kernels/base/status_macros.h"

namespace lanewise {
namespace {

bool IsNumberWithin(const Json& json, double least, double most) {
  return json.is_number() && json.get<double>() >= least && json.get<double>() <= most;
}

// Some tools write every number as a float, such as 20.0.
bool IsIntegerWithin(const Json& json, int64_t least, int64_t most) {
  return IsNumberWithin(json, static_cast<double>(least), static_cast<double>(most)) &&
         json.get<double>() == std::trunc(json.get<double>());
}

// Version 5 of transformers moved theta and the scaling into rope_parameters.
Rope ReadRope(const ConfigSection& model, double theta) {
  Rope rope = {model.Number("rope_theta", theta, 1)};
  model.Only("partial_rotary_factor", 1);
  const char* const key = model.Has("rope_parameters") ? "rope_parameters" : "rope_scaling";
  if (!model.Has(key)) return rope;
  const ConfigSection scaling = model.Child(key);
  rope.theta = scaling.Number("rope_theta", rope.theta, 1);
  scaling.Only("partial_rotary_factor", 1);
  const char* const type = scaling.Has("rope_type") ? "rope_type" : "type";
  if (!scaling.Has(type) || scaling.Is(type, "default")) return rope;
  if (!scaling.Is(type, "llama3")) scaling.Refuse(type, R"("default" or "llama3")");
  rope.llama3 = {scaling.Number("factor", std::nullopt, 1),
                 scaling.Number("low_freq_factor", std::nullopt, 0),
                 scaling.Number("high_freq_factor", std::nullopt, 0),
                 scaling.Number("original_max_position_embeddings", std::nullopt, 1)};
  if (rope.llama3->high_freq_factor <= rope.llama3->low_freq_factor)
    scaling.Refuse("high_freq_factor", "more than low_freq_factor");
  return rope;
}

}  // namespace

void ConfigSection::Refuse(const std::string& key, absl::string_view expected) const {
  const std::string got = json_.contains(key) ? DescribeJson(json_[key]) : "nothing";
  status_.Update(Invalid(path_, key, ": got ", got, ", expected ", expected));
}

ConfigSection ConfigSection::Child(const std::string& key) const {
  static const auto* const empty = new Json(Json::object());
  const bool found = Has(key) && json_[key].is_object();
  if (!found) Refuse(key, "an object");
  return {found ? json_[key] : *empty, absl::StrCat(path_, key, "."), status_};
}

int64_t ConfigSection::Integer(const std::string& key, std::optional<int64_t> fallback,
                               int64_t least, int64_t most) const {
  if (!Has(key) && fallback) return *fallback;
  if (Has(key) && IsIntegerWithin(json_[key], least, most)) return json_[key];
  Refuse(key, absl::StrCat("an integer from ", least, " to ", most));
  return fallback.value_or(least);
}

double ConfigSection::Number(const std::string& key, std::optional<double> fallback, double least,
                             double most) const {
  if (!Has(key) && fallback) return *fallback;
  if (Has(key) && IsNumberWithin(json_[key], least, most)) return json_[key];
  Refuse(key, absl::StrCat("a number from ", least, " to ", most));
  return least;
}

std::vector<int64_t> ConfigSection::Integers(const std::string& key, std::vector<int64_t> fallback,
                                             int64_t longest, int64_t most) const {
  if (!Has(key)) return fallback;
  const Json& list = json_[key];
  if (list.is_array() && !list.empty() && std::ssize(list) <= longest &&
      std::all_of(list.begin(), list.end(),
                  [&](const Json& each) { return IsIntegerWithin(each, 1, most); }))
    return list;
  Refuse(key, absl::StrCat("a list of 1 to ", longest, " integers from 1 to ", most));
  return fallback;
}

bool ConfigSection::Flag(const std::string& key, bool fallback) const {
  if (Has(key) && json_[key].is_boolean()) return json_[key];
  if (Has(key)) Refuse(key, "true or false");
  return fallback;
}

void ConfigSection::Only(const std::string& key, const Json& value) const {
  if (Has(key) && !Is(key, value)) Refuse(key, value.dump() + ", the only value supported");
}

void ReadHeads(const ConfigSection& model, TransformerShape& shape) {
  shape.query_heads = model.Integer("num_attention_heads", shape.query_heads);
  shape.key_heads = model.IsNull("num_key_value_heads")
                        ? shape.query_heads
                        : model.Integer("num_key_value_heads", shape.key_heads);
  if (shape.query_heads % shape.key_heads != 0)
    model.Refuse("num_key_value_heads", absl::StrCat("a divisor of ", shape.query_heads));
  shape.head_width = model.Integer(
      "head_dim", shape.head_width != 0 ? shape.head_width : shape.width / shape.query_heads);
  if (shape.head_width == 0 || shape.head_width % 2 != 0)
    model.Refuse("head_dim", "an even number");
  shape.rope = ReadRope(model, shape.rope.theta);
}

std::string MeaningOf(const TransformerShape& shape) {
  const Llama3Scaling scaling = shape.rope.llama3.value_or(Llama3Scaling{});
  // The other settings show in the tensors' shapes, which are hashed too.
  return absl::StrFormat("%d %d %d %a %a %a %a %a %a", shape.query_heads, shape.key_heads,
                         shape.head_width, shape.epsilon, shape.rope.theta, scaling.factor,
                         scaling.low_freq_factor, scaling.high_freq_factor,
                         scaling.original_positions);
}

}  // namespace lanewise
