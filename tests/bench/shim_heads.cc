// Head argmax, in process and remote. A negative `head` means all, and a `top_k` of 0 means none.
#include "client/client.h"
#include "kernels/ops/heads/heads.h"
#include "tests/bench/shim.h"

namespace lanewise {

extern "C" {

Heads* OpenHeads(Bench* bench, const Array* weights, int64_t screen) {
  return new Heads(OrDie(Heads::Pack(OrDie(HeadWeights::FromTensor(weights->view())), bench->pool,
                                     {.isa = bench->isa, .screen = screen != 0})));
}
void CloseHeads(Heads* heads) { delete heads; }

void RunHeads(Bench* bench, const Heads* heads, HeadStats* totals, const Array* x, int64_t head,
              int64_t top_k, const Array* index) {
  HeadsInput input = {.x = x->view()};
  if (head >= 0) input.heads = TensorView::Of<int64_t>({&head, 1}, {1});
  if (top_k > 0) input.top_k = top_k;
  const HeadsOutput output = OrDie(heads->Argmax(input, bench->pool));
  index->Fill(output.index);
  *totals += output.stats;
}

void CallHeads(const Client* client, const char* model, const Array* x, int64_t head, int64_t top_k,
               const Array* index) {
  HeadArgmaxCall input = {.x = x->view()};
  if (head >= 0) input.heads = {static_cast<int32_t>(head)};
  if (top_k > 0) input.top_k = top_k;
  index->Fill(OrDie(client->HeadArgmax(model, input)).index);
}

}  // extern "C"

}  // namespace lanewise
