// Tests that a fingerprint is the same however its tensors are read, and that loads read them once.
#include "server/models/load/fingerprint.h"

#include "google/protobuf/text_format.h"
#include "server/models/load/loader.h"
#include "server/weights/safetensors.h"
#include "tests/support/reference.h"
#include "tests/support/testing.h"

namespace lanewise {
namespace {

constexpr int kPiece = 1 << 18;

StoredTensor StoredAs(const std::string& name, DType dtype, Shape shape, std::string bytes) {
  return {.name = name,
          .dtype = dtype,
          .shape = std::move(shape),
          .read = std::bind_front(&File::Read, File::InMemory(std::move(bytes)))};
}

// Format 1, written out for one tensor of bytes under each key.
std::string FormatOne(const std::map<std::string, std::string>& tensors,
                      const v1::ModelConfig& config) {
  Hash hash;
  for (const auto& [key, bytes] : tensors) {
    hash.Add(key);
    hash.Add(absl::StrCat("uint8[", bytes.size(), "]"));
    for (size_t at = 0; at < bytes.size(); at += kPiece) hash.Add(bytes.substr(at, kPiece));
  }
  hash.Add(config.SerializeAsString());
  return hash.Hex();
}

TEST(FingerprintTest, IsTheSameInWhateverOrderTensorsAreFoundAndRead) {
  Random random(21);
  v1::ModelConfig config;
  config.mutable_codec();
  // The largest is more than can be held.
  std::map<std::string, std::string> tensors;
  for (const int size : {0, 5, kPiece, 3 * kPiece + 1, 70 * kPiece - 3}) {
    std::string& bytes = tensors[absl::StrCat("codec.", size)];
    for (int i = 0; i < size; ++i) bytes += static_cast<char>(i % 251);
  }
  const std::string expected = FormatOne(tensors, config);

  for (int round = 0; round < 20; ++round) {
    Fingerprinter fingerprinter;
    std::vector<StoredTensor> found;
    const auto find = [&](const std::string& key, const std::string& bytes) {
      std::vector<StoredTensor> one = {StoredAs(key, DType::kU8, {std::ssize(bytes)}, bytes)};
      fingerprinter.Add(key, one);
      found.push_back(one[0]);
    };
    for (int action = 0; action < 12; ++action) {
      if (found.empty() || random.Int(0, 2) == 0) {
        const auto& [key, bytes] = *std::next(tensors.begin(), random.Int(0, 4));
        find(key, bytes);
      }
      const StoredTensor& tensor = found[random.Int(0, static_cast<int>(found.size()) - 1)];
      const auto length = static_cast<int>(tensor.elements());
      const int offset = random.Int(0, 1) * random.Int(0, length);
      const int size = std::min(length - offset, random.Int(0, 4 * kPiece));
      std::string read(size, '?');
      ASSERT_TRUE(tensor.read(offset, size, read.data()).ok());
      ASSERT_TRUE(read == tensors[tensor.name].substr(offset, size)) << "round " << round;
    }
    for (const auto& [key, bytes] : tensors) {
      const auto is_it = [&key = key](const StoredTensor& each) { return each.name == key; };
      if (std::none_of(found.begin(), found.end(), is_it)) find(key, bytes);
    }
    EXPECT_EQ(fingerprinter.Finish(config).value(), expected) << "round " << round;
  }
}

// Loads a model from a file of zeros, and returns how many more bytes it read than those have.
int64_t BytesReadTwice(const std::string& options, const std::map<std::string, Shape>& shapes) {
  std::vector<StoredTensor> tensors;
  int64_t stored = 0;
  for (const auto& [name, shape] : shapes) {
    const Tensor zeros = Tensor::Zeros(DType::kF32, shape);
    tensors.push_back(StoredAs(name, DType::kF32, shape, std::string(zeros.bytes)));
    stored += std::ssize(zeros.bytes);
  }
  const std::shared_ptr<const File> file = SafetensorsOf(std::move(tensors)).value();
  int64_t read = 0;
  const auto counted =
      std::make_shared<File>(file->size(), [&](int64_t offset, int64_t count, void* out) {
        read += count;
        return file->Read(offset, count, out);
      });
  TensorFinder finder(Checkpoint::Of("the file", counted).value());
  read = 0;  // The header does not count.

  v1::ModelConfig config;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(options, &config));
  ThreadPool pool(1);
  EXPECT_EQ(LoadAnyModel(config, finder, {BestIsa(), pool}).status(), absl::OkStatus());
  return read - stored;
}

TEST(FingerprintTest, ALoadReadsEachByteOnce) {
  const std::map<std::string, Shape> layer = {{"w", {64, 2048}}, {"b", {64}}, {"s", {64}}};
  EXPECT_EQ(BytesReadTwice(R"(dense {weight: "w" bias: "b" scale: "s"})", layer), 0);
  EXPECT_EQ(BytesReadTwice(R"(sparse {weight: "w" bias: "b"})", {{"w", {16, 32}}, {"b", {16}}}), 0);
  EXPECT_EQ(BytesReadTwice(R"(depthwise {weight: "w" bias: "b"})", {{"w", {8, 1, 3}}, {"b", {8}}}),
            0);
  // These weights and tables are each more than can be held.
  EXPECT_EQ(BytesReadTwice(R"(heads {weight: "w" layout: "DHV" bias: "b" embedding: "e"
                                     screen: false})",
                           {{"w", {1024, 9, 1028}}, {"b", {9, 1028}}, {"e", {9, 1028, 512}}}),
            0);

  std::string steps;
  std::map<std::string, Shape> norms;
  for (int i = 0; i < 12; ++i) {
    absl::StrAppend(&steps, "steps {layer_norm {weight: 'w", i, "' bias: 'b", i, "'}}");
    norms[absl::StrCat("w", i)] = norms[absl::StrCat("b", i)] = {8};
  }
  EXPECT_EQ(BytesReadTwice("chain {" + steps + "}", norms), 0);
}

TEST(FingerprintTest, AChainReportsItsFirstFaultThoughItLoadsInAnotherOrder) {
  v1::ModelConfig config;
  for (int i = 0; i < 12; ++i)
    config.mutable_chain()->add_steps()->set_activation(i < 2 ? "relu" : "wrong");
  TensorFinder finder(std::filesystem::path("."));
  ThreadPool pool(1);
  EXPECT_INVALID(LoadAnyModel(config, finder, {BestIsa(), pool}), "steps[2]");
}

}  // namespace
}  // namespace lanewise
