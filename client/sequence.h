// Feeds a codec live, a frame or several at a time.
//
//   const lanewise::Sequence speech = client.OpenSequence("mimi");
//   const auto audio = speech.Feed({.codes = frame});
//   if (audio.ok()) Play(audio->piece().values<float>());
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "client/calls.h"

namespace lanewise {

class Connection;

// The server keeps the sequence's state for as long as its gRPC stream lasts, so once started it
// cannot move to another replica, and only its first chunk is ever tried again. A chunk that the
// server refuses leaves the sequence as it was. Once the stream is lost or a chunk has timed out,
// every later chunk fails.
//
// Thread-safe, and cheap to copy. The state is freed by the last chunk, or when the last copy is
// gone and every chunk has been answered.
class Sequence {
 public:
  using Done = std::function<void(absl::StatusOr<Part>)>;

  // Gives all of the chunk's samples.
  absl::StatusOr<Part> Feed(const LiveChunk& chunk) const;
  // The same without waiting. Chunks run in the order that they were fed. `done` runs once, on the
  // client's own thread.
  void Feed(const LiveChunk& chunk, Done done) const;

 private:
  friend class Client;
  class Feeder;

  Sequence(std::shared_ptr<Connection> connection, std::string model, std::string fingerprint,
           std::chrono::milliseconds timeout);

  std::shared_ptr<Feeder> feeder_;
};

}  // namespace lanewise
