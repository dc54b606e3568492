// Reloads, uploads, fingerprints and the budget for weights.
#include "server/models/store.h"

#include <thread>

#include "absl/strings/str_cat.h"
#include "server/weights/npy.h"
#include "tests/support/testing.h"

namespace lanewise {
namespace {

std::string Npy(float value, int64_t rows = 16, int64_t columns = 16) {
  const std::vector<float> values(rows * columns, value);
  return FormatNpyHeader(DType::kF32, {rows, columns}) +
         std::string(TensorView::Of<float>(values, {}).bytes);
}

class StoreTest : public testing::Test {
 protected:
  void List(const std::string& models) {
    folder_.Write("models.json", absl::StrCat(R"({"models": [)", models, "]}"));
  }
  static std::string Entry(const char* name, const char* file, const char* options = "") {
    return absl::StrCat(R"({"name": ")", name, R"(", "file": ")", file, R"(", "dense": {)", options,
                        "}}");
  }
  static v1::ModelConfig Config(const char* name) {
    v1::ModelConfig config;
    config.set_name(name);
    config.mutable_dense();
    return config;
  }
  absl::Status Upload(const char* name, std::string bytes) {
    return store_.Upload(Config(name), File::InMemory(std::move(bytes))).status();
  }
  std::shared_ptr<const Model> Find(const char* name) const {
    return store_.catalog()->Find(name).value();
  }

  // Returns the one value that all of a model's weights have, or NaN if they differ.
  float ValueOf(const Model& model) const {
    const std::vector<float> ones(16, 1);
    const Tensor y =
        RunAlone(model, {.inputs = {{"x", TensorView::Of<float>(ones, {16})}}}, engine_)
            .value()[0]
            .tensor;
    const absl::Span<const float> sums = y.values<float>();
    return std::count(sums.begin(), sums.end(), sums[0]) == 16 ? sums[0] / 16 : NAN;
  }

  TempFolder folder_;
  ThreadPool pool_{2};
  const Engine engine_ = {BestIsa(), pool_};
  ModelStore store_{folder_.path() / "models.json", engine_, 1 << 20};
};

TEST_F(StoreTest, AReloadIsWholeOrNothingAndSparesCallsInFlight) {
  folder_.Write("a.npy", Npy(1));
  folder_.Write("b.npy", Npy(5));
  List(Entry("a", "a.npy") + "," + Entry("b", "b.npy"));
  ASSERT_TRUE(store_.Load().ok());
  const auto old_a = Find("a");
  const auto old_b = Find("b");

  folder_.Write("a.npy", Npy(2));
  folder_.Write("b.npy", Npy(5).substr(0, 200));
  EXPECT_INVALID(store_.Reload(), "cut off");
  EXPECT_EQ(ValueOf(*Find("a")), 1);
  EXPECT_EQ(ValueOf(*Find("b")), 5);

  folder_.Write("b.npy", Npy(5));
  ASSERT_TRUE(store_.Reload().ok());
  EXPECT_EQ(ValueOf(*Find("a")), 2);
  EXPECT_EQ(ValueOf(*old_a), 1);
  EXPECT_EQ(Find("b"), old_b);
  EXPECT_EQ(store_.budget().used(), 3 * old_a->description().weight_bytes);
}

TEST_F(StoreTest, AFingerprintFollowsWeightsAndOptionsAlone) {
  folder_.Write("a.npy", Npy(1));
  folder_.Write("copy.npy", Npy(1));
  folder_.Write("b.npy", Npy(2));
  folder_.Write("wide.npy", Npy(1, 8, 32));
  List(absl::StrCat(Entry("a", "a.npy"), ",", Entry("same", "b.npy", R"("weight": "copy.npy")"),
                    ",", Entry("b", "b.npy"), ",", Entry("wide", "wide.npy"), ",",
                    Entry("relu", "a.npy", R"("activation": "relu")")));
  ASSERT_TRUE(store_.Load().ok());
  ASSERT_TRUE(Upload("uploaded", Npy(1)).ok());
  // Callers store fingerprints, so the value must never change.
  const std::string fingerprint = "ada39abac80d27cc";
  for (const char* name : {"a", "same", "uploaded"})
    EXPECT_EQ(Find(name)->fingerprint(), fingerprint);
  for (const char* name : {"b", "wide", "relu"}) EXPECT_NE(Find(name)->fingerprint(), fingerprint);
}

TEST_F(StoreTest, UploadsOutliveReloadsAndReadNoPath) {
  const std::string path = folder_.Write("a.npy", Npy(1));
  List(Entry("a", "a.npy"));
  ASSERT_TRUE(Upload("a", Npy(3)).ok());
  ASSERT_TRUE(store_.Reload().ok());
  EXPECT_EQ(ValueOf(*Find("a")), 3);
  ASSERT_TRUE(store_.Unload("a").ok());
  EXPECT_NOT_FOUND(store_.Unload("a"), "unknown model");
  ASSERT_TRUE(store_.Reload().ok());
  EXPECT_EQ(ValueOf(*Find("a")), 1);

  v1::ModelConfig config = Config("b");
  config.mutable_dense()->set_weight(path);
  EXPECT_INVALID(store_.Upload(config, File::InMemory(Npy(1))), "only its own tensors");
  config.set_file(path);
  EXPECT_INVALID(store_.Upload(config, File::InMemory(Npy(1))), "file: got");
  EXPECT_INVALID(Upload("lanewise.b", Npy(1)), "reserved");
}

TEST_F(StoreTest, TheBudgetRefusesChangesButNotStartUp) {
  // Padding makes this 16 times as large as its file.
  EXPECT_EXHAUSTED(Upload("thin", Npy(1, 1, 20000)), "--model-memory");
  EXPECT_EQ(store_.budget().used(), 0);
  folder_.Write("large.npy", Npy(1, 600, 600));
  List(Entry("large", "large.npy"));
  EXPECT_EXHAUSTED(store_.Reload(), "--model-memory");
  ASSERT_TRUE(store_.Load().ok());
  EXPECT_EXHAUSTED(Upload("small", Npy(1)), "--model-memory");
  ASSERT_TRUE(store_.Unload("large").ok());
  EXPECT_TRUE(Upload("small", Npy(1)).ok());
}

TEST_F(StoreTest, EachCallSeesOneWholeVersion) {
  std::atomic<int> seen[3] = {};
  std::vector<std::jthread> callers(8);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        const auto model = store_.catalog()->Find("m");
        const float value = model.ok() ? ValueOf(**model) : 0;
        ASSERT_TRUE(model.ok() ? value == 1 || value == 2 : absl::IsNotFound(model.status()));
        ++seen[static_cast<int>(value)];
        std::this_thread::yield();
      }
    });
  }
  for (int flip = 1; flip < 60 || seen[0] == 0 || seen[1] == 0 || seen[2] == 0; ++flip) {
    ASSERT_TRUE(
        (flip % 3 == 0 ? store_.Unload("m") : Upload("m", Npy(static_cast<float>(flip % 3)))).ok());
    std::this_thread::yield();
  }
}

}  // namespace
}  // namespace lanewise
