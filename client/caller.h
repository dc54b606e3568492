// The ops, as a Client and its streams offer them.
#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "client/calls.h"
#include "client/codec.h"
#include "client/transport.h"

namespace lanewise {

// Thread-safe, and cheap to copy. Calls in flight go on after the last copy is destroyed.
class Caller {
 public:
  Caller(std::shared_ptr<Transport> transport, std::chrono::milliseconds timeout)
      : transport_(std::move(transport)), timeout_(timeout) {}

  Caller WithTimeout(std::chrono::milliseconds timeout) const { return {transport_, timeout}; }

  absl::StatusOr<HeadArgmaxResult> HeadArgmax(absl::string_view model,
                                              const HeadArgmaxCall& input) const {
    return Call(input, model);
  }
  absl::StatusOr<DenseResult> Dense(absl::string_view model, const DenseCall& input) const {
    return Call(input, model);
  }
  absl::StatusOr<DepthwiseConvResult> DepthwiseConv(absl::string_view model,
                                                    const DepthwiseConvCall& input) const {
    return Call(input, model);
  }
  absl::StatusOr<SparseMatmulResult> SparseMatmul(absl::string_view model,
                                                  const SparseMatmulCall& input) const {
    return Call(input, model);
  }
  absl::StatusOr<ChainResult> Chain(absl::string_view model, const ChainCall& input) const {
    return Call(input, model);
  }
  absl::StatusOr<PredictFrameResult> PredictFrame(absl::string_view model,
                                                  const PredictFrameCall& input) const {
    return Call(input, model);
  }
  // Any model, by the names that ListModels gives.
  absl::StatusOr<RunResult> Run(absl::string_view model, const RunCall& input) const {
    return Call(input, model);
  }

  absl::StatusOr<TensorResult> Elementwise(const ElementwiseCall& input) const {
    return Call(input);
  }
  absl::StatusOr<TensorResult> Reduce(const ReduceCall& input) const { return Call(input); }
  absl::StatusOr<TensorResult> Matmul(const MatmulCall& input) const { return Call(input); }

  template <typename AnyCall>
  using ResultOf = absl::StatusOr<typename AnyCall::Result>;

  // Starts any of those calls. `done` runs once, on the client's own thread. It may start further
  // calls, but no other reply is delivered until it returns.
  template <typename AnyCall>
  void Async(absl::string_view model, const AnyCall& input,
             std::function<void(ResultOf<AnyCall>)> done) const {
    Start(Encode(model, input), Decoding<AnyCall>(std::move(done)));
  }
  template <typename AnyCall>
  void Async(const AnyCall& input, std::function<void(ResultOf<AnyCall>)> done) const {
    Start(Encode(input), Decoding<AnyCall>(std::move(done)));
  }

  // The same, with a future in place of the callback.
  template <typename AnyCall>
  std::future<ResultOf<AnyCall>> Async(absl::string_view model, const AnyCall& input) const {
    return Promise<AnyCall>(Encode(model, input));
  }
  template <typename AnyCall>
  std::future<ResultOf<AnyCall>> Async(const AnyCall& input) const {
    return Promise<AnyCall>(Encode(input));
  }

  // Starts a request that is already encoded. The same request may be sent any number of times.
  void Start(const EncodedRequest& request, Transport::Done done) const {
    transport_->Start(request, timeout_, std::move(done));
  }

 protected:
  std::chrono::milliseconds timeout() const { return timeout_; }

 private:
  template <typename AnyCall, typename... Model>
  ResultOf<AnyCall> Call(const AnyCall& input, Model... model) const {
    return Decoded<typename AnyCall::Result>(transport_->Call(Encode(model..., input), timeout_));
  }

  template <typename AnyCall>
  static Transport::Done Decoding(std::function<void(ResultOf<AnyCall>)> done) {
    return [done = std::move(done)](Transport::Reply reply) {
      done(Decoded<typename AnyCall::Result>(std::move(reply.response)));
    };
  }

  template <typename AnyCall>
  std::future<ResultOf<AnyCall>> Promise(const EncodedRequest& request) const {
    const auto promise = std::make_shared<std::promise<ResultOf<AnyCall>>>();
    auto future = promise->get_future();
    Start(request,
          Decoding<AnyCall>([promise](auto result) { promise->set_value(std::move(result)); }));
    return future;
  }

  std::shared_ptr<Transport> transport_;
  std::chrono::milliseconds timeout_;
};

}  // namespace lanewise
