#include "text/tokenizer_file.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "text/added_tokens.h"
#include "text/utf8.h"

namespace quire {
namespace {

using nlohmann::json;

// A SAX handler for nlohmann's parser.
class Reader final : public json::json_sax_t {
 public:
  enum Document { kWholeTokenizer, kVocabularyAlone };

  Reader(Document document, json& settings, ModelTables& tables)
      : document_(document), settings_(&settings), tables_(&tables) {}

  bool null() override { return put(nullptr); }
  bool boolean(bool value) override { return put(value); }
  bool number_integer(std::int64_t value) override { return put_number(value); }
  bool number_float(double value, const std::string&) override { return put_number(value); }
  bool binary(binary_t&) override { return false; }

  bool number_unsigned(std::uint64_t value) override {
    if (place_ != kVocabulary || value >= kMaxTokenizerIds) return put_number(value);
    if (value >= tables_->names.size()) tables_->names.resize(value + 1);
    std::string& name = tables_->names[value];
    if (!name.empty()) fail("the tokens {} and {} have the same id", excerpt(name), excerpt(key_));
    name = key_;
    return true;
  }

  // A merge is "left right" or ["left", "right"].
  bool string(std::string& value) override {
    if (place_ == kMerges) {
      const std::size_t space = value.find(' ');
      if (space == std::string::npos) refuse_entry();
      tables_->merges.push_back({value.erase(space, 1), space});
    } else if (place_ == kMergePair) {
      MergeRule& rule = tables_->merges.back();
      rule.left_bytes = rule.name.size();
      rule.name += value;
      ++pair_parts_;
    } else if (place_ == kScoredToken && pair_parts_++ == 0) {
      if (tables_->names.size() == kMaxTokenizerIds)
        fail("more tokens than the limit of {}", kMaxTokenizerIds);
      tables_->names.push_back(value);
    } else {
      put(value);
    }
    return true;
  }

  bool key(std::string& name) override {
    key_ = name;
    if (open_.size() == 1) in_model_ = name == "model";
    return true;
  }

  bool start_object(std::size_t) override {
    if (!at_vocabulary()) return open(json::object());
    place_ = kVocabulary;
    return true;
  }

  bool start_array(std::size_t) override {
    if (place_ == kMerges) {
      place_ = kMergePair;
      pair_parts_ = 0;
      tables_->merges.emplace_back();
    } else if (at_model_field("merges")) {
      place_ = kMerges;
    } else if (place_ == kScoredTokens) {
      place_ = kScoredToken;
      pair_parts_ = 0;
    } else if (at_model_field("vocab")) {
      place_ = kScoredTokens;
    } else {
      open(json::array());
    }
    return true;
  }

  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool parse_error(std::size_t byte, const std::string&, const json::exception&) override {
    fail("not valid JSON: cut short or damaged at byte {}", byte);
  }

 private:
  enum Place { kSettings, kVocabulary, kMerges, kMergePair, kScoredTokens, kScoredToken };

  [[noreturn]] void refuse_entry() const {
    if (place_ == kScoredTokens || place_ == kScoredToken)
      fail(R"(an entry of vocab must be ["token", score])");
    fail(R"(a merge must be "left right" or ["left", "right"])");
  }

  bool at_model_field(std::string_view name) const {
    return place_ == kSettings && in_model_ && open_.size() == 2 && key_ == name;
  }

  bool at_vocabulary() const {
    return document_ == kVocabularyAlone ? place_ == kSettings && open_.empty() : at_model_field("vocab");
  }

  json& new_value() {
    if (place_ == kVocabulary) {
      fail("the id of the token {} must be a whole number below {}", excerpt(key_), kMaxTokenizerIds);
    }
    if (place_ != kSettings) refuse_entry();
    if (open_.empty()) return *settings_;
    json& parent = *open_.back();
    return parent.is_array() ? parent.emplace_back() : parent[key_];
  }

  bool put(json value) {
    new_value() = std::move(value);
    return true;
  }

  bool put_number(auto value) {
    if (place_ != kScoredToken || pair_parts_++ != 1) return put(value);
    tables_->scores.push_back(static_cast<double>(value));
    return true;
  }

  bool open(json container) {
    if (open_.size() == kMaxJsonDepth) fail("JSON nested deeper than the limit of {} levels", kMaxJsonDepth);
    json& value = new_value();
    value = std::move(container);
    open_.push_back(&value);
    return true;
  }

  bool close() {
    if (place_ == kSettings) open_.pop_back();
    if (place_ == kMergePair || place_ == kScoredToken) {
      if (pair_parts_ != 2) refuse_entry();
      place_ = place_ == kMergePair ? kMerges : kScoredTokens;
    } else {
      place_ = kSettings;
    }
    return true;
  }

  Document document_;
  json* settings_;
  ModelTables* tables_;
  std::vector<json*> open_;  // The objects and arrays of the settings that enclose this place.
  std::string key_;
  Place place_ = kSettings;
  bool in_model_ = false;
  int pair_parts_ = 0;
};

}  // namespace

ModelTables parse_tokenizer_file(std::string_view text, json& settings) {
  ModelTables tables;
  Reader reader(Reader::kWholeTokenizer, settings, tables);
  json::sax_parse(text, &reader);
  if (!settings.contains("model") || !settings["model"].is_object()) fail(R"(it has no "model")");
  return tables;
}

std::vector<std::string> parse_vocabulary(std::string_view text) {
  json other;
  ModelTables tables;
  Reader reader(Reader::kVocabularyAlone, other, tables);
  json::sax_parse(text, &reader);
  if (tables.names.empty()) fail("it must be an object that gives each token's id");
  return std::move(tables.names);
}

}  // namespace quire
