#pragma once

#include <memory>
#include <vector>

#include "grammar/cfg/network.h"
#include "grammar/constraint.h"
#include "grammar/json/shapes.h"
#include "grammar/vocabulary.h"

namespace quire {

// A compiled constraint. It never changes, so requests share it.
struct Grammar {
  struct Schema {
    grammar::Formula formula;
    grammar::Shapes shapes;
  };

  std::shared_ptr<const grammar::Vocabulary> vocabulary;
  std::shared_ptr<const grammar::Network> network;
  std::vector<Schema> schemas;  // By the id under which the network embeds them.
  std::string lead;
  std::size_t memory_bytes = 0;
};

namespace grammar {

// A constraint that does not compile, with the field that has the cause.
class BadConstraint : public Refusal {
 public:
  BadConstraint(std::string field, const char* cause) : Refusal(cause), field_(std::move(field)) {}
  const std::string& field() const { return field_; }

 private:
  std::string field_;
};

// `poll` is called about every millisecond, and may throw to end the work.
std::shared_ptr<const Grammar> compile(const Constraint& constraint,
                                       std::shared_ptr<const Vocabulary> vocabulary,
                                       const std::function<void()>& poll = {});

}  // namespace grammar
}  // namespace quire
