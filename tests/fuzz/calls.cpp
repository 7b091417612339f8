// The target calls: a model's output, read in each syntax, whole and in pieces.
#include <algorithm>
#include <random>

#include "chat/formats/formats.h"
#include "chat/parsers/output_parser.h"
#include "tests/fuzz/harness.h"
#include "text/utf8.h"

namespace quire::fuzz {
namespace {

using namespace chat;

// Pushes pieces of up to `longest` bytes, each taken on to the end of its character.
std::vector<Part> parse(const OutputSyntax& syntax, std::string_view text, std::size_t longest) {
  std::minstd_rand random(text.size());
  OutputParser parser(syntax);
  std::vector<Part> whole;
  do {
    std::size_t size = std::min(1 + random() % longest, text.size());
    while (size < text.size() && is_continuation(text[size])) ++size;
    std::vector<Part> parts;
    parser.push(text.substr(0, size), parts);
    text.remove_prefix(size);
    if (text.empty()) parser.finish(parts);
    for (Part& part : parts) {
      check(is_utf8(part.text), "each part is UTF-8");
      append(whole, std::move(part));
    }
  } while (!text.empty());
  return whole;
}

bool is_same(const Part& a, const Part& b) {
  return a.kind == b.kind && a.name == b.name && a.text == b.text;
}

// The first byte picks the format, and the second the rest of the syntax.
bool read_output(std::string_view input) {
  if (input.size() < 2 || !is_utf8(input.substr(2))) return false;
  const std::size_t format = static_cast<unsigned char>(input[0] - 'a') % (call_formats().size() + 1);
  const int choice = static_cast<unsigned char>(input[1]);
  const OutputSyntax syntax{.reasoning = static_cast<Reasoning>(choice % 3),
                            .tags = kAllThinkTags.at(choice / 6 % 3),
                            .calls = format < call_formats().size() ? call_formats()[format] : nullptr,
                            .tools = {"f", "get-é"},
                            .single_call = choice / 3 % 2 == 1};
  const std::string_view text = input.substr(2);

  const std::vector<Part> parts = parse(syntax, text, SIZE_MAX);
  for (const std::size_t longest : {1, 12}) {
    check(std::ranges::equal(parts, parse(syntax, text, longest), is_same), "any split gives the same parts");
  }
  int calls = 0;
  std::string said;
  for (const Part& part : parts) {
    said += part.text;
    if (part.kind != Part::Kind::kToolCall) continue;
    check(syntax.tools.contains(part.name) && part.text.starts_with('{'), "a call has a tool and an object");
    ++calls;
  }
  check(calls <= 1 || !syntax.single_call, "a single call has no second");
  const bool has_structure =
      syntax.reasoning != Reasoning::kNone || (syntax.calls && syntax.calls->has_channels());
  check(calls > 0 || has_structure || said == text, "a text without calls is unchanged");
  return calls > 0;
}

const Target kCalls("calls", read_output);

}  // namespace
}  // namespace quire::fuzz
