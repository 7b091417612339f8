// The files of JSONSchemaBench's maskbench: {"schema": ..., "tests": [{"valid": ..., "data": ...}]}.
#pragma once

#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "base/json.h"

namespace quire::maskbench {

class Case {
 public:
  explicit Case(std::string_view file);

  const Json& schema() const { return file_.at("schema"); }
  const Json& tests() const { return file_.at("tests"); }

  // An instance as Python's json.dumps(ensure_ascii=False) writes it.
  std::string text_of(const Json& value) const;

 private:
  Json file_;
  std::map<double, std::string> long_integers_;  // Json rounds those beyond 64 bits.
};

}  // namespace quire::maskbench
