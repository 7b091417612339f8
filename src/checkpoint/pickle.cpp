#include "checkpoint/pickle.h"

#include <utility>

#include "base/error.h"

namespace quire {
namespace {

using Kind = PickleValue::Kind;
using Items = std::vector<const PickleValue*>;

constexpr std::string_view kOrderedDict = "collections.OrderedDict";

// Named as in Python's pickletools.
enum class Operation : unsigned char {
  kAppend = 'a',
  kAppends = 'e',
  kBinBytes = 'B',
  kBinFloat = 'G',
  kBinGet = 'h',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kBinPersId = 'Q',
  kBinPut = 'q',
  kBinUnicode = 'X',
  kBuild = 'b',
  kEmptyDict = '}',
  kEmptyList = ']',
  kEmptyTuple = ')',
  kFrame = 0x95,
  kGlobal = 'c',
  kLong1 = 0x8A,
  kLongBinGet = 'j',
  kLongBinPut = 'r',
  kMark = '(',
  kMemoize = 0x94,
  kNewFalse = 0x89,
  kNewTrue = 0x88,
  kNone = 'N',
  kProto = 0x80,
  kReduce = 'R',
  kSetItem = 's',
  kSetItems = 'u',
  kShortBinBytes = 'C',
  kShortBinUnicode = 0x8C,
  kStackGlobal = 0x93,
  kStop = '.',
  kTuple = 't',
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
};

class Reader {
 public:
  Reader(std::string_view bytes, const std::function<bool(std::string_view)>& is_allowed_name,
         std::deque<PickleValue>& values)
      : bytes_(bytes), is_allowed_name_(is_allowed_name), values_(values) {}

  const PickleValue* read() {
    while (true) {
      const auto operation = static_cast<Operation>(take_unsigned(1));
      if (operation == Operation::kStop) return &pop();
      apply(operation);
    }
  }

 private:
  void apply(Operation operation) {
    using enum Operation;
    // clang-format off
    switch (operation) {
      case kProto:           take(1); return;
      case kFrame:           take(8); return;
      case kMark:            return push(nullptr);

      case kNone:            return create({});
      case kBinFloat:        take(8); return create({});
      case kShortBinBytes:   take(take_unsigned(1)); return create({});
      case kBinBytes:        take(take_unsigned(4)); return create({});
      case kNewFalse:        return create_integer(0);
      case kNewTrue:         return create_integer(1);
      case kBinInt1:         return create_integer(take_unsigned(1));
      case kBinInt2:         return create_integer(take_unsigned(2));
      case kBinInt:          return create_integer(take_signed(4));
      case kLong1:           return create_integer(take_signed(take_unsigned(1)));
      case kShortBinUnicode: return create_text(take(take_unsigned(1)));
      case kBinUnicode:      return create_text(take(take_unsigned(4)));

      case kEmptyList:
      case kEmptyTuple:      return create_holder(Kind::kSequence, {});
      case kTuple1:          return create_holder(Kind::kSequence, pop_last(1));
      case kTuple2:          return create_holder(Kind::kSequence, pop_last(2));
      case kTuple3:          return create_holder(Kind::kSequence, pop_last(3));
      case kTuple:           return create_holder(Kind::kSequence, pop_to_mark());
      case kAppend:          return extend(Kind::kSequence, pop_last(1));
      case kAppends:         return extend(Kind::kSequence, pop_to_mark());
      case kEmptyDict:       return create_holder(Kind::kDictionary, {});
      case kSetItem:         return extend(Kind::kDictionary, pop_last(2));
      case kSetItems:        return extend(Kind::kDictionary, pop_to_mark());

      case kMemoize:         return remember(memo_.size());
      case kBinPut:          return remember(take_unsigned(1));
      case kLongBinPut:      return remember(take_unsigned(4));
      case kBinGet:          return recall(take_unsigned(1));
      case kLongBinGet:      return recall(take_unsigned(4));

      case kBinPersId:       return create_holder(Kind::kPersistent, pop_last(1));
      case kGlobal:          return read_name();
      case kStackGlobal:     return pop_name();
      case kReduce:          return record_call(pop_last(2));
      // A state dict has attributes, which say nothing about its tensors.
      case kBuild:           pop(); return require(top().kind == Kind::kDictionary);
      default:               break;
    }
    // clang-format on
    fail("its pickle has the operation {:#04x} at byte {}, which tensors do not need",
         static_cast<int>(operation), position_ - 1);
  }

  void require(bool sound) const {
    if (!sound) fail("its pickle is damaged before byte {}", position_);
  }

  static void check_count(std::size_t count) {
    if (count >= kMaxPickleValues) fail("its pickle has more than the limit of {} values", kMaxPickleValues);
  }

  std::string_view take(std::size_t count) {
    if (count > bytes_.size() - position_) fail("its pickle is cut short");
    return bytes_.substr(std::exchange(position_, position_ + count), count);
  }

  std::string_view take_line() {
    const std::string_view line = take(bytes_.find('\n', position_) - position_);
    take(1);
    return line;
  }

  std::uint64_t take_unsigned(std::size_t count) {
    std::uint64_t number = 0;
    for (int shift = 0; const unsigned char byte : take(count)) {
      number |= std::uint64_t{byte} << shift;
      shift += 8;
    }
    return number;
  }

  std::int64_t take_signed(std::size_t count) {
    require(count <= 8);
    if (count == 0) return 0;
    const int spare_bits = 64 - 8 * count;
    return static_cast<std::int64_t>(take_unsigned(count) << spare_bits) >> spare_bits;
  }

  void push(PickleValue* value) {
    check_count(pushes_++);
    stack_.push_back(value);
  }

  PickleValue& top() {
    require(!stack_.empty() && stack_.back());
    return *stack_.back();
  }

  const PickleValue& pop() {
    const PickleValue& value = top();
    stack_.pop_back();
    return value;
  }

  Items pop_last(std::size_t count) {
    Items items(count);
    while (count > 0) items[--count] = &pop();
    return items;
  }

  Items pop_to_mark() {
    std::size_t count = 0;
    while (count < stack_.size() && stack_[stack_.size() - 1 - count]) ++count;
    require(count < stack_.size());
    Items items = pop_last(count);
    stack_.pop_back();
    return items;
  }

  void create(PickleValue value) { push(&values_.emplace_back(std::move(value))); }
  void create_integer(std::int64_t number) { create({.kind = Kind::kInteger, .integer = number}); }
  void create_text(std::string_view text) { create({.kind = Kind::kText, .text = std::string(text)}); }
  void create_holder(Kind kind, Items items) { create({.kind = kind, .items = std::move(items)}); }

  void extend(Kind kind, const Items& items) {
    require(top().kind == kind && (kind != Kind::kDictionary || items.size() % 2 == 0));
    top().items.insert(top().items.end(), items.begin(), items.end());
  }

  void remember(std::size_t index) {
    check_count(index);
    if (index >= memo_.size()) memo_.resize(index + 1);
    memo_[index] = &top();
  }

  void recall(std::size_t index) {
    require(index < memo_.size() && memo_[index]);
    push(memo_[index]);
  }

  void read_name() {
    const std::string_view module = take_line();
    create_name(module, take_line());
  }

  void pop_name() {
    const Items parts = pop_last(2);
    create_name(parts[0]->text, parts[1]->text);
  }

  void create_name(std::string_view module, std::string_view name) {
    std::string text = fmt::format("{}.{}", module, name);
    if (text != kOrderedDict && !is_allowed_name_(text)) {
      fail("its pickle asks for {:.200?}, but only plain tensors are read, and no code is run", text);
    }
    create({.kind = Kind::kName, .text = std::move(text)});
  }

  void record_call(Items call) {
    require(call[0]->kind == Kind::kName && call[1]->kind == Kind::kSequence);
    if (call[0]->text != kOrderedDict) return create_holder(Kind::kCall, std::move(call));
    require(call[1]->items.empty());
    create_holder(Kind::kDictionary, {});
  }

  std::string_view bytes_;
  const std::function<bool(std::string_view)>& is_allowed_name_;
  std::deque<PickleValue>& values_;
  std::size_t position_ = 0;
  std::size_t pushes_ = 0;           // Each value, and each item of one, has been pushed.
  std::vector<PickleValue*> stack_;  // A mark is null.
  std::vector<PickleValue*> memo_;
};

}  // namespace

Pickle::Pickle(std::string_view bytes, const std::function<bool(std::string_view)>& is_allowed_name)
    : root_(Reader(bytes, is_allowed_name, values_).read()) {}

}  // namespace quire
