// Python's pickle format, as far as a dictionary of tensors needs it. A pickle is a program, but here it only
// describes: a call is recorded and never made, and a name that is not on the caller's list is refused.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace quire {

// A tensor takes about 150 bytes and 25 values, and Llama 2 70B has 723 tensors.
inline constexpr std::size_t kMaxPickleBytes = std::size_t{8} << 20;
inline constexpr std::size_t kMaxPickleValues = std::size_t{1} << 20;  // Also bounds the stack and the memo.

// Values may be shared and may hold themselves, so a reader must not walk them without a bound.
struct PickleValue {
  enum class Kind {
    kOther,       // None, a float or bytes.
    kInteger,     // A bool too.
    kText,        //
    kSequence,    // A tuple or a list.
    kDictionary,  // An OrderedDict too. `items` holds keys and values in turn.
    kName,        // `text` is "module.name".
    kCall,        // `items` holds a kName and a kSequence of arguments.
    kPersistent,  // `items` holds the id of something that is stored outside the pickle.
  };

  Kind kind = Kind::kOther;
  std::int64_t integer = 0;
  std::string text;
  std::vector<const PickleValue*> items;
};

class Pickle {
 public:
  // Fails with the cause. It does not recurse, so nesting needs no limit of its own.
  Pickle(std::string_view bytes, const std::function<bool(std::string_view)>& is_allowed_name);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const PickleValue& root() const { return *root_; }

 private:
  std::deque<PickleValue> values_;
  const PickleValue* root_;
};

}  // namespace quire
