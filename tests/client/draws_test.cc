// The C++ client's typed calls for draws and frames, against the same calls through Run.
#include <future>

#include "tests/client/fixture.h"

namespace lanewise {
namespace {

class DrawsTest : public ClientTest {
 protected:
  void SetUp() override {
    using Copy = std::filesystem::copy_options;
    std::filesystem::copy(STORED_MODELS, folder_.path(),
                          Copy::recursive | Copy::overwrite_existing);
    ASSERT_TRUE(client_.Reload().ok());
  }

  int64_t Property(const std::string& model, const std::string& key) const {
    const v1::ListModelsResponse listing = client_.ListModels().value();
    for (const v1::ModelInfo& info : listing.models()) {
      if (info.name() == model) return std::stoll(info.properties().at(key));
    }
    return 0;
  }

  TensorView Rows(int64_t width) const {
    return TensorView::Of(absl::MakeConstSpan(values_).first(2 * width), {2, width});
  }

  std::map<std::string, std::string> ByName(const std::string& model, const RunCall& call) const {
    RunResult result = client_.Run(model, call).value();
    std::map<std::string, std::string> outputs;
    for (NamedTensor& output : result.outputs) outputs[output.name] = output.tensor.bytes;
    return outputs;
  }

  const std::vector<int32_t> pair_ = {3, 5};
  const TensorView ids_ = TensorView::Of<int32_t>(pair_, {2});
  const Sampling sampling_ = {.temperature = 50, .top_p = 0.75, .seed = -7, .counter = ids_};
};

TEST_F(DrawsTest, DrawsFromHeads) {
  const TensorView x = Rows(Property("heads", "width"));
  const HeadArgmaxResult typed = client_
                                     .HeadArgmax("heads", {.x = x,
                                                           .top_k = 20,
                                                           .sampling = sampling_,
                                                           .repetition_penalty = 2,
                                                           .history = ids_,
                                                           .logits = true,
                                                           .embed = "sum"})
                                     .value();
  const RunCall call = {{{"x", x}, {"counter", ids_}, {"history", ids_}},
                        {{"top_k", 20},
                         {"temperature", 50.0},
                         {"top_p", 0.75},
                         {"seed", -7},
                         {"repetition_penalty", 2.0},
                         {"logits", true},
                         {"embed", "sum"}}};
  const std::map<std::string, std::string> outputs = {{"index", typed.index.bytes},
                                                      {"score", typed.score.bytes},
                                                      {"logits", typed.logits.value().bytes},
                                                      {"embedding", typed.embedding.value().bytes}};
  EXPECT_EQ(outputs, ByName("heads", call));
  const HeadArgmaxResult plain = client_.HeadArgmax("heads", {x}).value();
  EXPECT_NE(plain.index.bytes, typed.index.bytes);
  EXPECT_FALSE(plain.logits || plain.embedding);
}

TEST_F(DrawsTest, ARequestWithoutASeedGetsAFreshOneThatItsRetriesKeep) {
  const TensorView x = Rows(Property("heads", "width"));
  HeadArgmaxCall typed = {.x = x, .sampling = {.temperature = 1e4}};
  const HeadArgmaxResult first = client_.HeadArgmax("heads", typed).value();
  EXPECT_NE(client_.HeadArgmax("heads", typed).value().seed.value(), first.seed.value());
  typed.sampling.seed = first.seed;
  EXPECT_EQ(client_.HeadArgmax("heads", typed).value().index.bytes, first.index.bytes);
  EXPECT_FALSE(client_.HeadArgmax("heads", {x}).value().seed);
  EXPECT_FALSE(client_.Run("heads", {{{"x", x}}}).value().seed);

  const auto seed_from = [&](const EncodedRequest& request) {
    std::promise<Transport::Reply> reply;
    client_.Start(request, [&](Transport::Reply got) { reply.set_value(std::move(got)); });
    return Decoded<RunResult>(reply.get_future().get().response).value().seed.value();
  };
  const RunCall by_name = {{{"x", x}}, {{"temperature", 1e4}}};
  const EncodedRequest request = Encode("heads", by_name);
  EXPECT_EQ(seed_from(request), seed_from(request));
  EXPECT_NE(seed_from(Encode("heads", by_name)), seed_from(request));
}

TEST_F(DrawsTest, PredictsAFrame) {
  const std::vector<int32_t> codes = {9, -1, -1, 2, -1, 4, -1, -1};
  const TensorView forced = TensorView::Of<int32_t>(codes, {2, 4});
  PredictFrameCall frame = {Rows(40), ids_, pair_, 20, sampling_, true, forced};
  const PredictFrameResult typed = client_.PredictFrame("predictor", frame).value();
  const RunCall call = {
      {{"x", frame.x},
       {"first_code", ids_},
       {"banned", ids_},
       {"counter", ids_},
       {"forced", forced}},
      {{"top_k", 20}, {"temperature", 50.0}, {"top_p", 0.75}, {"seed", -7}, {"logits", true}}};
  const std::map<std::string, std::string> outputs = {{"codes", typed.codes.bytes},
                                                      {"embedding", typed.embedding.bytes},
                                                      {"logits", typed.logits.value().bytes}};
  EXPECT_EQ(outputs, ByName("predictor", call));
  frame.sampling.seed = 8;
  EXPECT_NE(client_.PredictFrame("predictor", frame).value().codes.bytes, typed.codes.bytes);
  frame.sampling.top_p = 2;
  EXPECT_INVALID(client_.PredictFrame("predictor", frame), "top_p");
}

}  // namespace
}  // namespace lanewise
