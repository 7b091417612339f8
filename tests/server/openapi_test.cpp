#include "server/openapi.h"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "api/endpoints.h"
#include "server/admin_routes.h"
#include "server/get_routes.h"
#include "server/routes.h"

namespace quire::server {
namespace {

TEST(OpenApi, HasEveryRouteAndNoOther) {
  std::vector<std::string> routes = {"get /"};
  for (const char* method : {"get ", "delete "}) routes.push_back(method + std::string(kStoredResponsePath));
  for (const std::string_view path : get_paths()) routes.push_back("get " + std::string(path));
  for (const std::string_view path : api::post_paths()) routes.push_back("post " + std::string(path));
  for (const AdminRoute& route : admin_routes()) {
    routes.push_back((route.method == std::string_view("GET") ? "get " : "post ") + std::string(route.path));
  }

  std::vector<std::string> documented;
  const Json document = Json::parse(openapi_document());
  for (const auto& [path, operations] : document.at("paths").items()) {
    for (const auto& [method, operation] : operations.items()) documented.push_back(method + ' ' += path);
  }
  EXPECT_THAT(documented, testing::UnorderedElementsAreArray(routes));
}

}  // namespace
}  // namespace quire::server
