#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "grammar/cfg/network.h"
#include "grammar/constraint.h"
#include "grammar/json/respelling.h"
#include "grammar/json/shapes.h"
#include "grammar/vocabulary.h"

namespace quire {

// A compiled constraint. It never changes, so requests share it.
struct Grammar {
  struct Schema {
    grammar::Formula formula;
    grammar::Shapes shapes;
    std::optional<grammar::Respelling> respelling;  // Unless it is written as JSON.
  };

  std::shared_ptr<const grammar::Vocabulary> vocabulary;
  std::shared_ptr<const grammar::Network> network;
  std::vector<Schema> schemas;  // By the id under which the network embeds them.
  std::string lead;
  std::size_t memory_bytes = 0;
};

namespace grammar {

// A constraint that does not compile.
class BadConstraint : public Refusal {
 public:
  BadConstraint(std::optional<int> source, const std::string& cause) : Refusal(cause), source_(source) {}

  const std::string& field_in(const Constraint& constraint) const {
    return source_ ? constraint.sources[*source_].field : constraint.field;
  }

 private:
  std::optional<int> source_;
};

struct CompileLimits {
  // The work is counted, and so is its memory bounded: this is about the time that it takes on an idle core.
  static constexpr int kMostSeconds = 8;
  int seconds = 2;

  std::function<void()> poll;  // Called about every millisecond. It may throw to end the work.
};

std::shared_ptr<const Grammar> compile(const Constraint& constraint,
                                       std::shared_ptr<const Vocabulary> vocabulary,
                                       const CompileLimits& limits = {});

}  // namespace grammar
}  // namespace quire
