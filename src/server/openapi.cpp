#include "server/openapi.h"

namespace quire::server {

std::string_view openapi_document() {
  return {
#include "openapi.inc"
  };
}

}  // namespace quire::server
