#include "text/tokenizer_steps.h"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "base/error.h"
#include "text/bert_text.h"
#include "text/byte_alphabet.h"
#include "text/charsmap.h"
#include "text/regex.h"
#include "text/split_patterns.h"
#include "text/table_tokenizer.h"
#include "text/tokenizer_config.h"
#include "text/utf8.h"

namespace quire {
namespace {

// Pre-tokenizers call one another, so their number bounds the stack.
constexpr int kMaxSteps = 64;

constexpr std::size_t kMaxFrameTokens = 256;

// Each step may multiply a text's length, and so a few could fill the memory. NFKD's most is 11 times.
constexpr std::size_t kMaxGrowth = 32;

void check_growth(std::size_t before, std::size_t after) {
  if (after <= kMaxGrowth * (before + 8)) return;
  fail("the tokenizer's steps lengthen a text beyond the limit of {} times", kMaxGrowth);
}

Rewrite in_turn(std::vector<Rewrite> steps) {
  return [steps = std::move(steps)](std::string text) {
    const std::size_t before = text.size();
    for (const Rewrite& rewrite : steps) {
      text = rewrite(std::move(text));
      check_growth(before, text.size());
    }
    return text;
  };
}

// The steps in order, with each Sequence replaced by what it lists under `key`.
std::vector<Field> flatten(const Field& step, const char* key) {
  if (!step) return {};
  if (step["type"].as<std::string>() != "Sequence") return {step};
  std::vector<Field> steps;
  for (const Field& inner : step[key].items())
    std::ranges::move(flatten(inner, key), std::back_inserter(steps));
  if (steps.size() > kMaxSteps) fail("more {} than the limit of {}", key, kMaxSteps);
  return steps;
}

[[noreturn]] void refuse(std::string_view what, std::string_view name, std::string_view supported) {
  fail("the {} {} is not supported (supported: {})", what, excerpt(name), supported);
}

Regex parse_pattern(const Field& step) {
  const Field pattern = step["pattern"];
  if (pattern["String"]) return {pattern["String"].as<std::string>(), Regex::kLiteral};
  if (!pattern["Regex"]) fail(R"(pattern must be an object with "String" or "Regex")");
  return {pattern["Regex"].as<std::string>(), Regex::kPattern};
}

Rewrite replace(const Field& step) {
  return
      [pattern = parse_pattern(step), content = step["content"].as<std::string>()](const std::string& text) {
        std::string result;
        pattern.partition(text, [&](std::string_view part, bool is_match) {
          result += is_match ? content : part;
          check_growth(text.size(), result.size());
        });
        return result;
      };
}

Rewrite normalizer_step(const Field& step) {
  const std::string type = step["type"].as<std::string>();
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    return [form = NormalForm{.composed = type.ends_with('C'), .compatible = type.size() == 4}](
               const std::string& text) { return normalize_unicode(text, form); };
  }
  if (type == "Prepend") {
    return [prefix = step["prepend"].as<std::string>()](const std::string& text) {
      return text.empty() ? text : prefix + text;
    };
  }
  if (type == "Replace") return replace(step);
  if (type == "Lowercase") return lowercase;
  if (type == "StripAccents") return strip_marks;
  if (type == "Strip") {
    return [left = step["strip_left"].as<bool>(),
            right = step["strip_right"].as<bool>()](const std::string& text) {
      const std::string_view rest = left ? trim_start(text, is_white_space) : text;
      return std::string(right ? trim_end(rest, is_white_space) : rest);
    };
  }
  if (type == "BertNormalizer") {
    const bool lowercases = step["lowercase"].value_or(true);
    return BertNormalizer{.cleans = step["clean_text"].value_or(true),
                          .spaces_cjk = step["handle_chinese_chars"].value_or(true),
                          .strips_accents = step["strip_accents"].value_or(lowercases),
                          .lowercases = lowercases};
  }
  if (type == "Precompiled") {
    return [rules = Charsmap(step["precompiled_charsmap"].value_or<std::string>(""))](
               const std::string& text) { return rules.normalize(text); };
  }
  refuse("normalizer", type,
         "NFC, NFD, NFKC, NFKD, BertNormalizer, Lowercase, Precompiled, Prepend, Replace, Sequence, Strip, "
         "StripAccents");
}

// Whether two neighbouring parts stay in one piece, given which of them are matches.
using Joins = bool (*)(bool left, bool right);

Joins parse_behavior(std::string_view name) {
  if (name == "Isolated" || name == "Removed") return [](bool, bool) { return false; };
  if (name == "Contiguous") return [](bool left, bool right) { return left == right; };
  if (name == "MergedWithPrevious") return [](bool left, bool right) { return !left && right; };
  if (name == "MergedWithNext") return [](bool left, bool right) { return left && !right; };
  refuse("Split behavior", name, "Contiguous, Isolated, MergedWithNext, MergedWithPrevious, Removed");
}

PreTokenizer split(const Regex& pattern, std::string_view behavior, bool invert = false) {
  return [pattern, joins = parse_behavior(behavior), removes = behavior == "Removed", invert](
             Piece piece, const EmitPiece& emit) {
    std::string_view pending;
    bool ends_in_match = false;
    const auto flush = [&] {
      if (pending.empty() || (removes && ends_in_match)) return;
      emit({pending, piece.is_first && pending.data() == piece.text.data()});
    };
    pattern.partition(piece.text, [&](std::string_view part, bool is_match) {
      if (!pending.empty() && joins(ends_in_match, is_match != invert)) {
        pending = {pending.data(), pending.size() + part.size()};
      } else {
        flush();
        pending = part;
      }
      ends_in_match = is_match != invert;
    });
    flush();
  };
}

// Drops white space. A pattern could do the same, at several times the cost.
PreTokenizer split_words(bool isolates_punctuation) {
  return [isolates_punctuation](Piece piece, const EmitPiece& emit) {
    const char* start = piece.text.data();
    const auto emit_until = [&](const char* end) {
      if (start != end) emit({{start, end}, piece.is_first && start == piece.text.data()});
      start = end;
    };
    for_each_character(piece.text, [&](std::string_view character) {
      const char32_t code = code_point(character);
      if (is_white_space(code)) {
        emit_until(character.data());
        start += character.size();
      } else if (isolates_punctuation && is_punctuation(code)) {
        emit_until(character.data());
        emit_until(start + character.size());
      }
    });
    emit_until(piece.text.data() + piece.text.size());
  };
}

// Runs of word characters, as Unicode defines \w, and runs of whatever else is no white space.
PreTokenizer split_words_and_symbols() {
  const std::string pattern =
      fmt::format(R"([{0}]+|[^{0}\s]+)", R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control})");
  return split({pattern, Regex::kPattern}, "Removed", /*invert=*/true);
}

void add_byte_level(const Field& step, std::vector<PreTokenizer>& steps) {
  if (step["add_prefix_space"].value_or(true)) {
    steps.emplace_back([](Piece piece, const EmitPiece& emit) {
      emit({(piece.text.starts_with(' ') ? "" : " ") + std::string(piece.text), piece.is_first});
    });
  }
  if (step["use_regex"].value_or(true)) steps.push_back(split({kGpt2Pattern, Regex::kPattern}, "Isolated"));
  steps.emplace_back([](Piece piece, const EmitPiece& emit) {
    std::string name;
    append_in_byte_alphabet(name, piece.text);
    emit({name, piece.is_first});
  });
}

std::string prepend_scheme(const Field& metaspace) {
  auto scheme = metaspace["prepend_scheme"].value_or<std::string>(
      metaspace["add_prefix_space"].value_or(true) ? "always" : "never");
  if (scheme != "always" && scheme != "first" && scheme != "never") {
    refuse("prepend_scheme", scheme, "always, first, never");
  }
  return scheme;
}

std::string space_mark(const Field& metaspace) {
  auto mark = metaspace["replacement"].as<std::string>();
  if (mark.empty() || first_character(mark) != mark) fail("Metaspace's replacement must be one character");
  return mark;
}

void add_metaspace(const Field& step, std::vector<PreTokenizer>& steps) {
  const std::string mark = space_mark(step);
  steps.emplace_back([mark, scheme = prepend_scheme(step)](Piece piece, const EmitPiece& emit) {
    std::string text = replace_all(piece.text, " ", mark);
    const bool prepends = scheme == "always" || (scheme == "first" && piece.is_first);
    if (prepends && !text.starts_with(mark)) text.insert(0, mark);
    emit({text, piece.is_first});
  });
  if (step["split"].value_or(true)) steps.push_back(split({mark, Regex::kLiteral}, "MergedWithNext"));
}

void check_frame_size(std::size_t tokens) {
  if (tokens > kMaxFrameTokens)
    fail("the post_processor adds more than the limit of {} tokens", kMaxFrameTokens);
}

std::vector<Frame::Part> parse_template(const Field& items, const Field& special_tokens) {
  constexpr int kMaxType = 255;
  std::vector<Frame::Part> parts;
  for (const Field& item : items.items(kMaxFrameTokens + 1)) {
    const Field text = item["Sequence"];
    const Field type_id = (text ? text : item["SpecialToken"])["type_id"];
    const int type = type_id ? type_id.in_range(0, kMaxType) : 0;
    if (text) {
      parts.push_back({text["id"] == "B" ? Frame::Part::kSecondText : Frame::Part::kFirstText, type});
      continue;
    }
    const std::string name = item["SpecialToken"]["id"].as<std::string>();
    const Field token = special_tokens[name];
    if (!token) fail("special_tokens lacks {}", excerpt(name));
    for (const Field& id : token["ids"].items()) {
      check_frame_size(parts.size());
      parts.push_back({Frame::Part::kToken, type, parse_id(id)});
    }
  }
  return parts;
}

void wrap_in_template(const Field& step, Frame& frame) {
  int sequences = 0;
  int leading = 0;
  for (const Frame::Part& part : parse_template(step["single"], step["special_tokens"])) {
    if (part.kind != Frame::Part::kToken) {
      ++sequences;
    } else if (sequences == 0) {
      frame.before.insert(frame.before.begin() + leading++, part.token);
    } else {
      frame.after.push_back(part.token);
    }
  }
  check_frame_size(frame.before.size() + frame.after.size());
  if (sequences != 1) fail("TemplateProcessing must hold the text once");
  if (step["pair"]) frame.pair = parse_template(step["pair"], step["special_tokens"]);
}

// ["name", id]
Token parse_named_id(const Field& token) {
  token.expect(token.json().is_array() && token.json().size() == 2, R"(["token", id])");
  return parse_id(token.item(1));
}

Rewrite join_word_pieces(const Field& step) {
  return [prefix = step["prefix"].value_or<std::string>("##"),
          cleans = step["cleanup"].value_or(true)](const std::string& name) {
    if (name.starts_with(prefix)) return name.substr(prefix.size());
    const auto starts_name = [&](const char* start) { return name.starts_with(start); };
    const bool clings =
        cleans &&
        std::ranges::any_of(std::array{".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"}, starts_name);
    return clings ? name : ' ' + name;
  };
}

}  // namespace

Rewrite parse_normalizer(const Field& step, bool lowercases_first) {
  std::vector<Rewrite> steps;
  for (const Field& inner : flatten(step, "normalizers")) {
    steps.push_back(normalizer_step(inner));
    if (inner["type"] == "Lowercase") lowercases_first = false;
  }
  if (lowercases_first) steps.emplace(steps.begin(), lowercase);
  return in_turn(std::move(steps));
}

PreTokenizer parse_pre_tokenizer(const Field& step) {
  std::vector<PreTokenizer> steps;
  std::set<std::string> lengthening;  // Repeated, these too would multiply a text's length.
  for (const Field& inner : flatten(step, "pretokenizers")) {
    const std::string type = inner["type"].as<std::string>();
    if ((type == "ByteLevel" || type == "Metaspace") && !lengthening.insert(type).second) {
      fail("more than one {} among the pretokenizers", type);
    }
    if (type == "ByteLevel") {
      add_byte_level(inner, steps);
    } else if (type == "Digits") {
      const bool is_individual = inner["individual_digits"].value_or(false);
      steps.push_back(split({R"(\p{N})", Regex::kPattern}, is_individual ? "Isolated" : "Contiguous"));
    } else if (type == "Metaspace") {
      add_metaspace(inner, steps);
    } else if (type == "Split") {
      steps.push_back(
          split(parse_pattern(inner), inner["behavior"].as<std::string>(), inner["invert"].value_or(false)));
    } else if (type == "BertPreTokenizer" || type == "WhitespaceSplit") {
      steps.push_back(split_words(/*isolates_punctuation=*/type == "BertPreTokenizer"));
    } else if (type == "Whitespace") {
      steps.push_back(split_words_and_symbols());
    } else {
      refuse("pre_tokenizer", type,
             "BertPreTokenizer, ByteLevel, Digits, Metaspace, Sequence, Split, Whitespace, WhitespaceSplit");
    }
  }
  PreTokenizer chain = [](Piece piece, const EmitPiece& emit) { emit(piece); };
  for (; !steps.empty(); steps.pop_back()) {
    chain = [first = std::move(steps.back()), rest = std::move(chain)](Piece piece, const EmitPiece& emit) {
      first(piece, [&](Piece part) { rest(part, emit); });
    };
  }
  return chain;
}

Frame parse_post_processor(const Field& step) {
  Frame frame;
  for (const Field& inner : flatten(step, "processors")) {
    const std::string type = inner["type"].as<std::string>();
    if (type == "ByteLevel") continue;  // It changes only offsets.
    if (type == "TemplateProcessing") {
      wrap_in_template(inner, frame);
    } else if (type == "BertProcessing" || type == "RobertaProcessing") {
      const auto make = type == "BertProcessing" ? bert_frame : roberta_frame;
      frame = make(parse_named_id(inner["cls"]), parse_named_id(inner["sep"]));
    } else {
      refuse("post_processor", type,
             "BertProcessing, ByteLevel, RobertaProcessing, Sequence, TemplateProcessing");
    }
  }
  return frame;
}

Decoder parse_decoder(const Field& step) {
  constexpr std::string_view kSupported =
      "ByteFallback, ByteLevel, Fuse, Metaspace, Replace, Sequence, WordPiece, and Strip of one leading "
      "space after Fuse";
  if (!step) refuse("decoder", "null", kSupported);
  Decoder decoder;
  std::vector<Rewrite> rewrites;
  bool is_fused = false;
  bool is_text = true;  // Once a step has made bytes, a token may be part of a character.
  for (const Field& inner : flatten(step, "decoders")) {
    const std::string type = inner["type"].as<std::string>();
    if (type == "ByteLevel" && is_text) {
      rewrites.emplace_back(from_byte_alphabet);
      decoder.is_byte_level = true;
      is_text = false;
    } else if (type == "ByteFallback") {
      rewrites.emplace_back(from_byte_token);
      is_text = false;
    } else if (type == "Replace" && is_text) {
      rewrites.push_back(replace(inner));
    } else if (type == "Metaspace") {
      rewrites.emplace_back(
          [mark = space_mark(inner)](const std::string& name) { return replace_all(name, mark, " "); });
      decoder.strips_space = prepend_scheme(inner) != "never";
    } else if (type == "WordPiece" && is_text) {
      rewrites.push_back(join_word_pieces(inner));
      decoder.strips_space = true;
    } else if (type == "Fuse") {
      is_fused = true;
    } else if (type == "Strip" && is_fused && inner["content"].as<std::string>() == " " &&
               inner["start"] == 1 && inner["stop"] == 0) {
      decoder.strips_space = true;
    } else {
      refuse(is_text ? "decoder" : "later decoder", type, kSupported);
    }
  }
  decoder.rewrite = in_turn(std::move(rewrites));
  return decoder;
}

}  // namespace quire
