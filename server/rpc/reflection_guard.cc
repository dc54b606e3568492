#include "server/rpc/reflection_guard.h"

#include "absl/strings/match.h"
#include "grpcpp/support/server_interceptor.h"

namespace lanewise {
namespace {

namespace hooks = grpc::experimental;

class Guard final : public hooks::Interceptor {
 public:
  Guard(const Tokens& tokens, grpc::ServerContextBase& context)
      : tokens_(tokens), context_(context) {}

  void Intercept(hooks::InterceptorBatchMethods* batch) override {
    if (batch->QueryInterceptionHookPoint(
            hooks::InterceptionHookPoints::POST_RECV_INITIAL_METADATA) &&
        !tokens_.CheckCaller(context_).ok()) {
      context_.TryCancel();
    }
    batch->Proceed();
  }

 private:
  const Tokens& tokens_;
  grpc::ServerContextBase& context_;
};

class GuardFactory final : public hooks::ServerInterceptorFactoryInterface {
 public:
  explicit GuardFactory(const Tokens& tokens) : tokens_(tokens) {}

  hooks::Interceptor* CreateServerInterceptor(hooks::ServerRpcInfo* call) override {
    return absl::StartsWith(call->method(), "/grpc.reflection.")
               ? new Guard(tokens_, *call->server_context())
               : nullptr;
  }

 private:
  const Tokens& tokens_;
};

}  // namespace

void GuardReflection(const Tokens& tokens, grpc::ServerBuilder& builder) {
  if (!tokens.required()) return;
  std::vector<std::unique_ptr<hooks::ServerInterceptorFactoryInterface>> factories(1);
  factories[0] = std::make_unique<GuardFactory>(tokens);
  builder.experimental().SetInterceptorCreators(std::move(factories));
}

}  // namespace lanewise
