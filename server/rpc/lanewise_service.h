// lanewise.v1.Lanewise: adapts each RPC to the runner.
#pragma once

#include "lanewise/v1/service.grpc.pb.h"
#include "server/schedule/runner.h"

namespace lanewise {

class LanewiseService final : public v1::Lanewise::Service {
 public:
  explicit LanewiseService(Runner& runner) : runner_(runner) {}

  grpc::Status HeadArgmax(grpc::ServerContext* context, const v1::HeadArgmaxRequest* request,
                          v1::HeadArgmaxResponse* response) override;
  grpc::Status Dense(grpc::ServerContext* context, const v1::DenseRequest* request,
                     v1::DenseResponse* response) override;
  grpc::Status DepthwiseConv(grpc::ServerContext* context, const v1::DepthwiseConvRequest* request,
                             v1::DepthwiseConvResponse* response) override;
  grpc::Status SparseMatmul(grpc::ServerContext* context, const v1::SparseMatmulRequest* request,
                            v1::SparseMatmulResponse* response) override;
  grpc::Status Run(grpc::ServerContext* context, const v1::RunRequest* request,
                   v1::RunResponse* response) override;
  grpc::Status ListModels(grpc::ServerContext* context, const v1::ListModelsRequest* request,
                          v1::ListModelsResponse* response) override;

 private:
  Runner& runner_;
};

}  // namespace lanewise
