// Drops the instructions and the values that no output of a graph needs.
#include <algorithm>

#include "kernels/graph/build.h"

namespace lanewise::graph {
namespace {

// Going backwards, the first instruction met that reads a value's elements is its last use.
void DropUnused(std::vector<Instruction>& instructions, std::vector<Value>& values,
                const std::vector<int>& outputs) {
  std::vector<bool> needed(values.size());
  std::vector<bool> read_later(values.size());
  for (const int id : outputs) needed[id] = read_later[id] = true;
  std::vector<Instruction> kept;
  for (; !instructions.empty(); instructions.pop_back()) {
    Instruction& next = instructions.back();
    if (std::none_of(next.outputs.begin(), next.outputs.end(), [&](int id) { return needed[id]; }))
      continue;
    for (const int id : next.outputs) {
      if (!read_later[id]) next.last_uses.push_back(id);
    }
    for (const int id : next.inputs) {
      if (id == kLeftOut) continue;
      needed[id] = true;
      if (next.op.reads_only_shapes || read_later[id]) continue;
      read_later[id] = true;
      next.last_uses.push_back(id);
    }
    kept.push_back(std::move(next));
  }
  instructions.assign(std::make_move_iterator(kept.rbegin()), std::make_move_iterator(kept.rend()));
  for (size_t id = 0; id < needed.size(); ++id) {
    if (!read_later[id]) values[id].data = nullptr;
  }
}

// Each call copies the list of values, so it is cut down to those that are still in use.
void Renumber(int inputs, std::vector<Instruction>& instructions, std::vector<Value>& values,
              std::vector<int>& outputs) {
  std::vector<Value> kept;
  std::vector<int> numbers(values.size(), kLeftOut);
  const auto renumber = [&](int& id) {
    if (id == kLeftOut) return;
    if (numbers[id] == kLeftOut) {
      numbers[id] = static_cast<int>(kept.size());
      kept.push_back(std::move(values[id]));
    }
    id = numbers[id];
  };
  for (int input = 0; input < inputs; ++input) {
    int id = input;
    renumber(id);
  }
  for (Instruction& instruction : instructions) {
    for (auto* ids : {&instruction.inputs, &instruction.outputs, &instruction.last_uses})
      std::for_each(ids->begin(), ids->end(), renumber);
  }
  std::for_each(outputs.begin(), outputs.end(), renumber);
  values = std::move(kept);
}

}  // namespace

void Prune(int inputs, std::vector<Instruction>& instructions, std::vector<Value>& values,
           std::vector<int>& outputs) {
  DropUnused(instructions, values, outputs);
  Renumber(inputs, instructions, values, outputs);
}

}  // namespace lanewise::graph
