// Matchers and fixtures for every test.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace lanewise {

inline const absl::Status& StatusOf(const absl::Status& status) { return status; }
template <typename T>
const absl::Status& StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

template <typename Result>
testing::AssertionResult Fails(const Result& result, absl::StatusCode code,
                               const std::string& text) {
  const absl::Status& status = StatusOf(result);
  if (status.code() == code && absl::StrContains(status.message(), text)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "got " << status << ", expected " << code << ": " << text;
}

#define EXPECT_INVALID(result, text) \
  EXPECT_TRUE(Fails(result, absl::StatusCode::kInvalidArgument, text))
#define EXPECT_NOT_FOUND(result, text) EXPECT_TRUE(Fails(result, absl::StatusCode::kNotFound, text))
#define EXPECT_EXHAUSTED(result, text) \
  EXPECT_TRUE(Fails(result, absl::StatusCode::kResourceExhausted, text))

// A temporary folder. The destructor removes it with everything in it.
class TempFolder {
 public:
  TempFolder() {
    std::string pattern = testing::TempDir() + "lanewise-XXXXXX";
    path_ = mkdtemp(pattern.data());
  }
  ~TempFolder() { std::filesystem::remove_all(path_); }
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

  std::filesystem::path Write(const std::string& name, const std::string& contents) const {
    std::filesystem::path file = path_ / name;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file, std::ios::binary) << contents;
    return file;
  }

 private:
  std::filesystem::path path_;
};

}  // namespace lanewise
