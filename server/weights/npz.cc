#include <zip.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "server/weights/npy.h"

namespace lanewise {
namespace {

constexpr int64_t kMaxMembers = 1 << 16;
constexpr uint64_t kMaxInflation = 1100;  // Deflate cannot do better than 1032 to 1.
constexpr int64_t kStartBytes = 1024;     // Of a member: enough for any header that NumPy writes.

// Thread-safe.
class Archive {
 public:
  explicit Archive(std::shared_ptr<const File> file) : file_(std::move(file)) {
    zip_error_init(&error_);
  }
  ~Archive() {
    zip_discard(zip_);
    zip_error_fini(&error_);
  }
  Archive(const Archive&) = delete;
  Archive& operator=(const Archive&) = delete;

  absl::Status Open() {
    zip_source_t* source = zip_source_function_create(Serve, this, &error_);
    if (source != nullptr) zip_ = zip_open_from_source(source, ZIP_RDONLY, &error_);
    if (zip_ != nullptr) return absl::OkStatus();
    zip_source_free(source);
    return Invalid("the npz archive is damaged or cut off (", zip_error_strerror(&error_),
                   "); was its download or copy incomplete?");
  }

  zip_t* zip() const { return zip_; }

  // Reading a whole member checks its CRC too.
  absl::StatusOr<std::string> Inflate(const zip_stat_t& member, int64_t count) {
    const std::lock_guard lock(mutex_);
    const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> stream(
        zip_fopen_index(zip_, member.index, 0), zip_fclose);
    if (stream == nullptr) return Invalid("cannot inflate it: ", zip_strerror(zip_));
    std::string bytes(count, '\0');
    char beyond = 0;
    if (zip_fread(stream.get(), bytes.data(), count) == count &&
        (count < static_cast<int64_t>(member.size) || zip_fread(stream.get(), &beyond, 1) == 0)) {
      return bytes;
    }
    return Invalid("it is damaged: its size or checksum is wrong");
  }

 private:
  // libzip reads the file through this.
  static zip_int64_t Serve(void* archive, void* data, zip_uint64_t size, zip_source_cmd_t command) {
    Archive& self = *static_cast<Archive*>(archive);
    const int64_t file_size = self.file_->size();
    switch (command) {
      case ZIP_SOURCE_READ: {
        const int64_t count = std::min<uint64_t>(size, file_size - self.position_);
        if (!self.file_->Read(self.position_, count, data).ok()) break;
        self.position_ += count;
        return count;
      }
      case ZIP_SOURCE_SEEK: {
        const int64_t to =
            zip_source_seek_compute_offset(self.position_, file_size, data, size, &self.error_);
        if (to < 0) break;
        self.position_ = to;
        return 0;
      }
      case ZIP_SOURCE_TELL:
        return self.position_;
      case ZIP_SOURCE_STAT:
        static_cast<zip_stat_t*>(data)->size = file_size;
        static_cast<zip_stat_t*>(data)->valid |= ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
      case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&self.error_, data, size);
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
      default:
        return 0;
    }
    zip_error_set(&self.error_, ZIP_ER_READ, 0);
    return -1;
  }

  std::shared_ptr<const File> file_;
  std::mutex mutex_;
  int64_t position_ = 0;
  zip_error_t error_;
  zip_t* zip_ = nullptr;
};

absl::StatusOr<StoredTensor> OpenMember(const std::shared_ptr<Archive>& archive,
                                        const zip_stat_t& member) {
  const auto size = static_cast<int64_t>(member.size);
  LANEWISE_ASSIGN_OR_RETURN(std::string start,
                            archive->Inflate(member, std::min(size, kStartBytes)));
  const auto file = std::make_shared<const File>(
      size, [start = File::InMemory(std::move(start)),
             whole = File::Deferred(size, [=] { return archive->Inflate(member, size); })](
                int64_t offset, int64_t count, void* out) {
        return (offset + count <= start->size() ? start : whole)->Read(offset, count, out);
      });
  if (ReadNpyHeader(*file).ok()) return OpenNpy(file);
  return StoredTensor{.dtype_name = "not numbers",
                      .shape = {size},
                      .read = [file](int64_t offset, int64_t count, void* out) {
                        return file->Read(offset, count, out);
                      }};
}

}  // namespace

bool StartsAsNpz(absl::string_view start) {
  constexpr size_t kNameLengthAt = 26;
  constexpr size_t kNameAt = 30;
  if (!absl::StartsWith(start, "PK\x03\x04") || start.size() < kNameAt) return false;
  uint16_t length = 0;
  std::memcpy(&length, &start[kNameLengthAt], sizeof(length));
  return absl::EndsWith(start.substr(kNameAt, length), ".npy");
}

absl::StatusOr<std::vector<StoredTensor>> OpenNpz(const std::shared_ptr<const File>& file) {
  const auto archive = std::make_shared<Archive>(file);
  LANEWISE_RETURN_IF_ERROR(archive->Open());
  const int64_t count = zip_get_num_entries(archive->zip(), 0);
  if (count > kMaxMembers)
    return Invalid("has ", count, " members, expected at most ", kMaxMembers);
  std::vector<StoredTensor> tensors;
  std::set<absl::string_view> names;
  for (int64_t i = 0; i < count; ++i) {
    zip_stat_t member;
    if (zip_stat_index(archive->zip(), i, 0, &member) != 0 ||
        member.size / kMaxInflation > static_cast<uint64_t>(file->size())) {
      return Invalid("the npz archive is damaged at member ", i);
    }
    const absl::string_view name = absl::StripSuffix(member.name, ".npy");
    if (!names.insert(name).second) return Invalid("has two members called ", Quote(name));
    LANEWISE_ASSIGN_OR_RETURN(tensors.emplace_back(),
                              InContext(Quote(name), OpenMember(archive, member)));
    tensors.back().name = std::string(name);
  }
  return tensors;
}

}  // namespace lanewise
