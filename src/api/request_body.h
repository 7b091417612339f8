// What the readers of all wire formats share, beyond Field itself.
#pragma once

#include <initializer_list>

#include "api/service.h"
#include "base/field.h"

namespace quire::api {

// The API's wording: throws an InvalidRequest such as "'stream' must be true or false, not 1."
[[noreturn]] void refuse_request(const BadValue& bad);

// Of the names that engines have for one thing: the first that is present, or an absent Field. Refuses two
// that differ.
Field one_spelling(std::initializer_list<Field> spellings);

// Bounds the JSON of free form in a request, which is copied several times on its way to the template.
class ValueBudget {
 public:
  // Refuses `blamed` once there have been more than kMaxFreeValues.
  void spend(const Json& value, const Field& blamed);

 private:
  std::size_t spent_ = 0;
};

}  // namespace quire::api
