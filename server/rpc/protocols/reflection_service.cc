#include <set>

#include "google/protobuf/descriptor.pb.h"
#include "server/rpc/protocols/services.h"

namespace lanewise {
namespace {

using google::protobuf::DescriptorPool;
using google::protobuf::FileDescriptor;
using grpc::reflection::v1alpha::ServerReflectionRequest;
using grpc::reflection::v1alpha::ServerReflectionResponse;

// The file comes first, and then all that it imports.
void AddProtoFile(const FileDescriptor* file, std::set<const FileDescriptor*>& added,
                  ServerReflectionResponse& response) {
  if (file == nullptr || !added.insert(file).second) return;
  google::protobuf::FileDescriptorProto proto;
  file->CopyTo(&proto);
  response.mutable_file_descriptor_response()->add_file_descriptor_proto(proto.SerializeAsString());
  for (int i = 0; i < file->dependency_count(); ++i)
    AddProtoFile(file->dependency(i), added, response);
}

ServerReflectionResponse Reflect(const ServerReflectionRequest& request,
                                 const std::vector<std::string>& services) {
  const DescriptorPool& pool = *DescriptorPool::generated_pool();
  ServerReflectionResponse response;
  response.set_valid_host(request.host());
  *response.mutable_original_request() = request;
  std::set<const FileDescriptor*> added;
  if (request.has_file_by_filename()) {
    AddProtoFile(pool.FindFileByName(request.file_by_filename()), added, response);
  } else if (request.has_file_containing_symbol()) {
    AddProtoFile(pool.FindFileContainingSymbol(request.file_containing_symbol()), added, response);
  } else if (request.has_list_services()) {
    for (const std::string& name : services)
      response.mutable_list_services_response()->add_service()->set_name(name);
  } else if (pool.FindMessageTypeByName(request.all_extension_numbers_of_type()) != nullptr) {
    // No message of these services has extensions.
    response.mutable_all_extension_numbers_response()->set_base_type_name(
        request.all_extension_numbers_of_type());
  }
  if (response.message_response_case() == ServerReflectionResponse::MESSAGE_RESPONSE_NOT_SET) {
    response.mutable_error_response()->set_error_code(grpc::NOT_FOUND);
    response.mutable_error_response()->set_error_message("this server has no such file or symbol");
  }
  return response;
}

}  // namespace

ReflectionService::ReflectionService(Backend& backend, std::vector<std::string> services)
    : BlockingService(backend) {
  using Rpc = BlockingRpc<ServerReflectionResponse>;
  services.emplace_back(grpc::reflection::v1alpha::ServerReflection::service_full_name());
  const auto answer = [services = std::move(services)](Rpc& rpc) {
    for (grpc::ByteBuffer bytes; rpc.Read(bytes);) {
      ServerReflectionRequest request;
      LANEWISE_RETURN_IF_ERROR(Rpc::ParseSmall(bytes, request));
      rpc.Write(Reflect(request, services));
    }
    return absl::OkStatus();
  };
  ServeStream<ServerReflectionResponse>(
      "ServerReflectionInfo", std::bind_front(&Tokens::CheckCaller, &backend.tokens), answer);
}

}  // namespace lanewise
