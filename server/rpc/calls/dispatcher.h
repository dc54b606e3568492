// Serves the RPCs that run models, through gRPC's generic asynchronous interface.
//
// Only that interface shows a call before its request is read, and says when its reply has left. So
// tokens and limits are checked first, a waiting call holds no thread, and a reply counts against
// the memory budget for as long as it exists.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "grpcpp/generic/async_generic_service.h"
#include "grpcpp/server_builder.h"
#include "server/rpc/backend.h"
#include "server/rpc/protocols/exchange.h"

namespace lanewise {

struct CallLimits {
  int64_t max_calls = 2048;  // Calls that are being received, waiting, computing or being sent.
  int64_t max_streams = 1024;
  int64_t max_sequences = 256;
  std::chrono::milliseconds sequence_timeout = std::chrono::seconds(60);  // Between two chunks.
  // How long a request may take to arrive, and a reply to be read by its caller.
  std::chrono::milliseconds transfer_timeout = std::chrono::seconds(60);
};

class ServerCall;

class Dispatcher {
 public:
  Dispatcher(Backend& backend, const CallLimits& limits, grpc::ServerBuilder& builder);
  // The gRPC server must already have shut down.
  ~Dispatcher();

  // Starts the threads. The gRPC server must already have started.
  void Start();
  // New calls are refused, and streams end as soon as they have answered what they have read.
  void Drain();

  const Budget& calls() const { return calls_; }
  const Budget& streams() const { return streams_; }
  const Budget& sequences() const { return sequences_; }

 private:
  friend class ServerCall;

  // Returns the RPC with this path, or null if there is none that runs models.
  const RunMethod* FindMethod(const std::string& path) const;
  std::vector<std::shared_ptr<ServerCall>> LiveCalls();
  void HandleEvents();
  // The watchdog thread's loop. It cancels transfers that have stalled, and ends idle sequences.
  void EndStalled();

  Backend& backend_;
  const CallLimits limits_;
  std::map<std::string, RunMethod> methods_;
  Budget calls_;
  Budget streams_;
  Budget sequences_;
  grpc::AsyncGenericService service_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::vector<std::thread> threads_;
  std::thread watchdog_;
  std::atomic<bool> draining_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  // Every call, including those that await a caller. Each adds and removes itself.
  std::map<const ServerCall*, std::weak_ptr<ServerCall>> live_;
  bool stopping_ = false;
};

}  // namespace lanewise
