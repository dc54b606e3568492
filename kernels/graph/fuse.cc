// Lets nodes absorb the pointwise nodes next to them, so that the values between them are never
// written out. Node::AbsorbBefore and Node::AbsorbAfter decide what a node can take.
#include <utility>

#include "kernels/graph/nodes/epilogue.h"
#include "kernels/graph/region.h"

namespace lanewise::graph {
namespace {

using Kind = Pointwise::Kind;

class Fuser {
 public:
  Fuser(int64_t signals, const std::vector<int>& outputs, std::vector<WiredNode>& nodes)
      : nodes_(nodes), maker_(signals, nullptr), uses_(signals) {
    for (WiredNode& wired : nodes) {
      maker_[wired.result] = &wired;
      for (const int signal : wired.inputs) ++uses_[signal];
    }
    for (const int signal : outputs) ++uses_[signal];
  }

  void Run() {
    for (WiredNode& wired : nodes_) {
      FindGate(wired);
      while (wired.node->AbsorbBefore(PointwiseThatMakes(wired.inputs[0])))
        Rewire(wired, {maker_[wired.inputs[0]]->inputs[0]});
    }
    WiredNode* previous = nullptr;
    for (WiredNode& wired : nodes_) {
      if (wired.node != nullptr && (previous == nullptr || !Absorb(*previous, wired)))
        previous = &wired;
    }
    std::erase_if(nodes_, [](const WiredNode& wired) { return wired.node == nullptr; });
  }

 private:
  Pointwise PointwiseThatMakes(int signal) const {
    return maker_[signal] == nullptr ? Pointwise() : maker_[signal]->node->pointwise();
  }

  // Gives `wired` new inputs, and removes the nodes that then have no reader.
  void Rewire(WiredNode& wired, SignalIds inputs) {
    for (const int signal : inputs) ++uses_[signal];
    for (const int signal : std::exchange(wired.inputs, std::move(inputs))) {
      if (--uses_[signal] > 0 || maker_[signal] == nullptr) continue;
      maker_[signal]->node = nullptr;
      Rewire(*maker_[signal], {});
    }
  }

  // Replaces a product of the two halves of one signal, each perhaps through an activation, with
  // one gate node.
  void FindGate(WiredNode& wired) {
    if (wired.node->pointwise().kind != Kind::kMultiply) return;
    Activation activations[2] = {};
    int wholes[2] = {-1, -2};
    for (int signal : wired.inputs) {
      const Pointwise last = PointwiseThatMakes(signal);
      const bool activated = last.kind == Kind::kActivation;
      if (activated) signal = maker_[signal]->inputs[0];
      const Kind kind = PointwiseThatMakes(signal).kind;
      if (kind != Kind::kFirstHalf && kind != Kind::kSecondHalf) return;
      const int half = kind == Kind::kFirstHalf ? 0 : 1;
      activations[half] = activated ? last.activation : Activation::kNone;
      wholes[half] = maker_[signal]->inputs[0];
    }
    if (wholes[0] != wholes[1]) return;
    wired.node = HalvesGateNode(activations[0], activations[1]);
    Rewire(wired, {wholes[0]});
  }

  // Lets `wired` absorb the node after it, and returns whether it did. The layout of a chain's
  // stream state depends on which nodes are joined, and callers have stored such states, so the
  // rule must not change for chains.
  bool Absorb(WiredNode& wired, WiredNode& next) const {
    if (next.inputs[0] != wired.result || uses_[wired.result] != 1 ||
        !wired.node->AbsorbAfter(next.node->pointwise())) {
      return false;
    }
    if (next.inputs.size() > 1) {
      wired.inputs.push_back(next.inputs[1]);
      wired.label = next.label;  // Only that second input can be at fault in a call.
    }
    wired.result = next.result;
    next.node = nullptr;
    return true;
  }

  std::vector<WiredNode>& nodes_;
  std::vector<WiredNode*> maker_;  // The node that makes each signal. Null for an input.
  std::vector<int> uses_;
};

}  // namespace

void Fuse(int64_t signals, const std::vector<int>& outputs, std::vector<WiredNode>& nodes) {
  Fuser(signals, outputs, nodes).Run();
}

}  // namespace lanewise::graph
