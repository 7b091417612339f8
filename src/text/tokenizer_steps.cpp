#include "text/tokenizer_steps.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "text/byte_alphabet.h"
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
  refuse("normalizer", type, "NFC, NFD, NFKC, NFKD, Prepend, Replace, Sequence");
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

void wrap_in_template(const Field& step, Frame& frame) {
  int sequences = 0;
  int leading = 0;
  for (const Field& item : step["single"].items(kMaxFrameTokens + 1)) {
    if (item.json().contains("Sequence")) {
      ++sequences;
      continue;
    }
    const std::string name = item["SpecialToken"]["id"].as<std::string>();
    const Field token = step["special_tokens"][name];
    if (!token) fail("special_tokens lacks {}", excerpt(name));
    for (const Field& id : token["ids"].items()) {
      if (frame.before.size() + frame.after.size() == kMaxFrameTokens) {
        fail("the post_processor adds more than the limit of {} tokens", kMaxFrameTokens);
      }
      if (sequences == 0) {
        frame.before.insert(frame.before.begin() + leading++, parse_id(id));
      } else {
        frame.after.push_back(parse_id(id));
      }
    }
  }
  if (sequences != 1) fail("TemplateProcessing must hold the text once");
}

}  // namespace

Rewrite parse_normalizer(const Field& step) {
  std::vector<Rewrite> steps;
  for (const Field& inner : flatten(step, "normalizers")) steps.push_back(normalizer_step(inner));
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
    } else {
      refuse("pre_tokenizer", type, "ByteLevel, Digits, Metaspace, Sequence, Split");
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
    if (type != "TemplateProcessing")
      refuse("post_processor", type, "ByteLevel, Sequence, TemplateProcessing");
    wrap_in_template(inner, frame);
  }
  return frame;
}

Decoder parse_decoder(const Field& step) {
  constexpr std::string_view kSupported =
      "ByteFallback, ByteLevel, Fuse, Metaspace, Replace, Sequence, and Strip of one leading space after "
      "Fuse";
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
