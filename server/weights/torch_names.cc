#include "server/weights/torch_names.h"

#include <algorithm>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "kernels/base/quote.h"

namespace lanewise {
namespace {

// From DataParallel, torch.compile, FSDP and activation checkpointing.
constexpr absl::string_view kWrappers[] = {"module", "_orig_mod", "_fsdp_wrapped_module",
                                           "_checkpoint_wrapped_module"};

struct PartsForm {
  const char* kind;
  const char* endings;  // What each part adds to the weight's name, with spaces between.
  // Whether the endings follow "parametrizations.NAME", as from torch.nn.utils.parametrizations.
  bool is_nested = false;
};

constexpr PartsForm kPartsForms[] = {
    {"pruning", "_orig _mask"},
    {"spectral norm", "_orig _u _v"},
    {"spectral norm", ".original .0._u .0._v", true},
    {"weight norm", "_v _g"},
    {"weight norm", ".original1 .original0", true},
};

// "fc.parametrizations.weight.original0" gives "fc.weight".
std::optional<std::string> ParametrisedWeight(absl::string_view name) {
  const std::vector<absl::string_view> path = absl::StrSplit(name, '.');
  const auto marker = absl::c_find(path, "parametrizations");
  if (path.end() - marker < 3) return std::nullopt;
  std::vector<absl::string_view> weight(path.begin(), marker);
  weight.push_back(marker[1]);
  return absl::StrJoin(weight, ".");
}

// What the names of the form's parts start with, if `name` is one of them and all are there.
std::optional<absl::string_view> StemOfParts(const std::map<std::string, StoredTensor>& tensors,
                                             absl::string_view name, const PartsForm& form) {
  const std::vector<absl::string_view> endings = absl::StrSplit(form.endings, ' ');
  for (const absl::string_view ending : endings) {
    absl::string_view stem = name;
    const auto is_there = [&](absl::string_view each) {
      return tensors.contains(absl::StrCat(stem, each));
    };
    if (absl::ConsumeSuffix(&stem, ending) && absl::c_all_of(endings, is_there)) return stem;
  }
  return std::nullopt;
}

}  // namespace

std::string WithoutWrappers(absl::string_view name) {
  std::vector<absl::string_view> path = absl::StrSplit(name, '.');
  const auto is_wrapper = [](absl::string_view part) {
    return absl::c_linear_search(kWrappers, part);
  };
  path.erase(std::remove_if(path.begin(), path.end() - 1, is_wrapper), path.end() - 1);
  return absl::StrJoin(path, ".");
}

std::optional<Reparametrised> WeightWithPart(const std::map<std::string, StoredTensor>& tensors,
                                             const std::string& name) {
  const std::optional<std::string> nested = ParametrisedWeight(name);
  for (const PartsForm& form : kPartsForms) {
    const std::optional<absl::string_view> stem = StemOfParts(tensors, name, form);
    if (!stem || form.is_nested != nested.has_value()) continue;
    // Other pairs of names end so too, such as the embeddings emb_g and emb_v.
    if (absl::string_view(form.endings) == "_v _g" &&
        !absl::StrContains(stem->substr(stem->rfind('.') + 1), "weight")) {
      continue;
    }
    const std::string weight = nested.value_or(std::string(*stem));
    return Reparametrised{weight,
                          absl::StrCat(Quote(weight), " is stored as the parts of its ", form.kind,
                                       "; fold them with `lanewise-convert FILE OUT.safetensors`")};
  }
  if (!nested) return std::nullopt;
  return Reparametrised{
      *nested, absl::StrCat(Quote(*nested),
                            " is stored as the parts of a parametrisation; fold them in PyTorch, "
                            "with torch.nn.utils.parametrize.remove_parametrizations")};
}

}  // namespace lanewise
