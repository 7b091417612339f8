// The routes by which a trainer changes a running server. They exist only with an admin key.
#pragma once

#include <filesystem>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>

#include "base/field.h"
#include "serving/service.h"

namespace quire::server {

struct AdminCall {
  serving::Service& service;
  const std::optional<std::filesystem::path>& root;  // Canonical. No file outside it is read.
  std::timed_mutex& turns;                           // Calls that change the models hold it.
  Field fields;                                      // Of the body and the query together.
  LiveControl::CheckWanted check_wanted;
};

struct AdminRoute {
  const char* method;
  std::string_view path;
  Json (*run)(const AdminCall& call);
  std::string_view fields;  // All that it takes, with spaces between them.

  // Returns when the change is in force.
  Json answer(const AdminCall& call) const;
};

std::span<const AdminRoute> admin_routes();

// Null if there is none.
const AdminRoute* find_admin_route(std::string_view path);

}  // namespace quire::server
