// The readers on files written here byte by byte. tests/e2e feeds them what the real libraries
// write.
#include "server/weights/checkpoint.h"
#include "server/weights/json.h"
#include "server/weights/npy.h"
#include "tests/support/reference.h"
#include "tests/support/testing.h"

namespace lanewise {
namespace {

using testing::ElementsAre;

std::string Safetensors(const std::string& header, const std::string& data) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), 8) + header + data;
}

std::string Npy(const std::string& dict, const std::string& data) {
  return std::string("\x93NUMPY\x01\x00", 8) + static_cast<char>(dict.size()) + '\0' + dict + data;
}

// Returns a safetensors file with one f32 scalar for each name, whose value is its place in the
// list plus `first`.
std::string Scalars(const std::vector<std::string>& names, float first = 0) {
  Json header = Json::object();
  std::vector<float> values;
  for (const std::string& name : names) {
    const size_t at = 4 * values.size();
    header[name] = {{"dtype", "F32"}, {"shape", Json::array()}, {"data_offsets", {at, at + 4}}};
    values.push_back(first++);
  }
  return Safetensors(header.dump(), std::string(TensorView::Of<float>(values, {}).bytes));
}

class WeightsTest : public testing::Test {
 protected:
  absl::StatusOr<Checkpoint> Open(const std::string& contents) {
    return Checkpoint::Open(folder_.Write("w.bin", contents));
  }
  static std::vector<float> Values(const absl::StatusOr<Checkpoint>& checkpoint,
                                   const std::string& name) {
    std::vector<float> values;
    const std::vector<StoredTensor> tensors = checkpoint.value().Find(name).value();
    for (const StoredTensor& tensor : tensors) {
      values.resize(values.size() + tensor.elements());
      EXPECT_TRUE(tensor.ReadAsF32(&values[values.size() - tensor.elements()]).ok());
    }
    return values;
  }

  TempFolder folder_;
};

TEST_F(WeightsTest, LoadsBesideOddButLegalTensors) {
  const auto checkpoint = Open(Safetensors(R"({"__metadata__": {"format": "pt"},
      "a": {"dtype": "F32", "shape": [0], "data_offsets": [0, 0]},
      "b": {"dtype": "I64", "shape": [2, 0], "data_offsets": [0, 0]},
      "c": {"dtype": "F8_E4M3", "shape": [], "data_offsets": [0, 1]},
      "w": {"dtype": "BF16", "shape": [3], "data_offsets": [1, 7]}}   )",
                                           "?\x80\x3F\x20\xC0\x80\x47"));
  EXPECT_THAT(Values(checkpoint, "w"), ElementsAre(1, -2.5, 65536));
  EXPECT_INVALID(checkpoint->Find("c").value()[0].FloatType(), "F8_E4M3");
}

TEST_F(WeightsTest, OrdersNumberedTensorsByNumber) {
  const auto checkpoint =
      Open(Scalars({"h.9.w", "h.10.w", "h.8.w", "h.x.w", "h..w", "g.1", "g.3", "f.1", "f.01"}));
  EXPECT_THAT(Values(checkpoint, "h.*.w"), ElementsAre(2, 0, 1));
  EXPECT_INVALID(checkpoint->Find("g.*"), "but not \"g.2\"");
  EXPECT_INVALID(checkpoint->Find("f.*"), "the same number");
  EXPECT_INVALID(checkpoint->Find("*.*"), "at most one");
  EXPECT_NOT_FOUND(checkpoint->Find("h.*.weight"), "nearest names are \"h.");
}

TEST_F(WeightsTest, TheIndexDecidesBetweenShards) {
  folder_.Write("a.safetensors", Scalars({"h.0", "h.1"}, 10));
  folder_.Write("b.safetensors", Scalars({"h.1"}, 20));
  folder_.Write("model.safetensors", Scalars({"h.0", "h.1", "h.2"}, 30));
  folder_.Write("model.safetensors.index.json",
                R"({"weight_map": {"h.0": "a.safetensors", "h.1": "b.safetensors"}})");
  EXPECT_THAT(Values(Checkpoint::Open(folder_.path()), "h.*"), ElementsAre(10, 20));
  folder_.Write("b.safetensors", Scalars({"other"}));
  EXPECT_INVALID(Checkpoint::Open(folder_.path()), "shard \"b.safetensors\" lacks tensor \"h.1\"");
  std::filesystem::remove(folder_.path() / "b.safetensors");
  EXPECT_NOT_FOUND(Checkpoint::Open(folder_.path()), "shard \"b.safetensors\": cannot open");
}

TEST_F(WeightsTest, SaysWhatAnImpostorIs) {
  EXPECT_INVALID(Open("version https://git-lfs.github.com/spec/v1\noid sha256:00\n"),
                 "Git LFS pointer");
  EXPECT_INVALID(Open("<!DOCTYPE html><html>"), "HTML");
  EXPECT_INVALID(Open("PK\x03\x04 and so on"), "zip");
  EXPECT_INVALID(Open("PK\x03\x04 and so on"), "`lanewise-convert FILE model.safetensors`");
  EXPECT_INVALID(Open("\x80\x02\x8a\x0a and so on"), "`lanewise[torch]`");
  EXPECT_INVALID(Open("\x08\x08\x12\x07pytorch"), "`lanewise[onnx]`");
  EXPECT_INVALID(Open("GGUF and so on"), "a GGUF file");
  EXPECT_INVALID(Open(""), "empty");
  EXPECT_INVALID(Open("some other file"), "neither");
}

TEST_F(WeightsTest, SaysHowToMountADanglingLink) {
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
    std::filesystem::create_symlink("../blobs/abc", folder_.path() / name);
    const auto checkpoint = Checkpoint::Open(folder_.path());
    EXPECT_NOT_FOUND(checkpoint, absl::StrCat(name, ": is a link to ../blobs/abc"));
    EXPECT_NOT_FOUND(checkpoint, "Hugging Face snapshot");
  }
}

TEST_F(WeightsTest, RefusesBadHeaders) {
  const auto entry = [&](const std::string& text) {
    return Open(Safetensors("{\"w\": " + text + "}", "12345678"));
  };
  EXPECT_INVALID(entry(R"({"dtype": "F32", "shape": [3], "data_offsets": [0, 8]})"), "expected 12");
  EXPECT_INVALID(entry(R"({"dtype": "F32", "shape": [-1], "data_offsets": [0, 8]})"), "\"shape\"");
  EXPECT_INVALID(
      entry(R"({"dtype": "F32", "shape": [4294967296, 4294967296], "data_offsets": [0, 0]})"),
      "overflows");
  EXPECT_INVALID(entry(R"({"dtype": "F32", "shape": [1], "data_offsets": [8, 4]})"),
                 "data_offsets");
  EXPECT_INVALID(entry("7"), "\"dtype\"");
  EXPECT_INVALID(entry("1, \"w\": 2"), "given twice");
  EXPECT_INVALID(entry(std::string(100000, '[')), "nests deeper");
}

TEST_F(WeightsTest, ReadsNpyInEitherOrder) {
  const std::string big_endian = {0x3C, 0, 0x40, 0, 0x42, 0, 0x44, 0, 0x45, 0, 0x46, 0};
  EXPECT_THAT(
      Values(Open(Npy("{'descr': '>f2', 'fortran_order': True, 'shape': (2L, 3L), }", big_endian)),
             ""),
      ElementsAre(1, 3, 5, 2, 4, 6));
  EXPECT_INVALID(Open(Npy("{'descr': '|O', 'fortran_order': False, 'shape': (), }", "")),
                 "pickled");
  EXPECT_INVALID(Open(Npy("{'descr': [('a', '<f4')], 'fortran_order': False, 'shape': ()}", "")),
                 "records");
}

TEST_F(WeightsTest, WritesNpyThatReadsBack) {
  const std::vector<int32_t> values = {7, -1};
  const auto path = folder_.path() / "out.npy";
  ASSERT_TRUE(WriteNpy(path, TensorView::Of<int32_t>(values, {2})).ok());
  EXPECT_THAT(ReadNpy(path).value().values<int32_t>(), ElementsAre(7, -1));
  EXPECT_NOT_FOUND(
      WriteNpy(folder_.path() / "no" / "out.npy", TensorView::Of<int32_t>(values, {2})),
      "cannot write");
}

TEST(DecodeTextTest, ReadsUtf16InEitherByteOrder) {
  using std::string_literals::operator""s;
  // The last character takes two units.
  EXPECT_EQ(DecodeText("\xFF\xFE\x7A\0\xAC\x20\x3D\xD8\x0A\xDD"s).value(), "z€\U0001F50A");
  EXPECT_EQ(DecodeText("\xFE\xFF\0\x7A\x20\xAC\xD8\x3D\xDD\x0A"s).value(), "z€\U0001F50A");
  EXPECT_EQ(DecodeText("\xFF\xFE").value(), "");
  for (const std::string& cut : {"\xFF\xFE\x7A"s, "\xFF\xFE\x3D\xD8"s, "\xFF\xFE\x0A\xDD\x7A\0"s})
    EXPECT_INVALID(DecodeText(cut), "is not valid UTF-16");
}

TEST_F(WeightsTest, EveryCutIsReportedAndNoDamageCrashes) {
  Random random(5);
  for (const std::string& whole :
       {Scalars({"a", "b"}),
        Npy("{'descr': '<f4', 'fortran_order': True, 'shape': (1, 2), }", "12345678")}) {
    for (size_t size = 1; size < whole.size(); ++size)
      EXPECT_INVALID(Open(whole.substr(0, size)), "cut off");
    for (int trial = 0; trial < 500; ++trial) {
      std::string damaged = whole;
      damaged[random.Int(0, whole.size() - 1)] = static_cast<char>(random.Int(0, 255));
      const absl::Status status = Open(damaged).status();
      EXPECT_TRUE(status.ok() || absl::IsInvalidArgument(status)) << status;
    }
  }
}

}  // namespace
}  // namespace lanewise
