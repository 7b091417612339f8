#include "text/chat_template.h"

#include <algorithm>
#include <array>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "text/jinja/strings.h"
#include "text/jinja/template.h"
#include "text/tokenizer_config.h"
#include "text/utf8.h"

namespace quire {
namespace {

namespace fs = std::filesystem;
using jinja::Value;
using nlohmann::ordered_json;

// Put after the message that is to be continued, to find where the template has written its end.
constexpr std::string_view kEndMark = "CONTINUE_FINAL_MESSAGE_TAG";

// The files that may have a "chat_template": the tokenizer's, and then the processor's in the order of
// transformers' AutoProcessor. Some models that also take images have only the latter.
constexpr std::array kFilesWithTemplates = {"tokenizer_config.json", "processor_config.json",
                                            "chat_template.json"};

constexpr char kUnquoteMark = '\xFE';

Value text_value(const std::string& text) { return Value::string(read_marks(text)); }

Value to_value(const ordered_json& node) {
  if (node.is_string()) return text_value(node.get_ref<const std::string&>());
  if (node.is_boolean()) return Value::boolean(node.get<bool>());
  if (node.is_number_unsigned()) return Value::integer(node.get<std::uint64_t>());
  if (node.is_number_integer()) return Value::integer(node.get<std::int64_t>());
  if (node.is_number()) return Value::real(node.get<double>());
  if (node.is_array()) {
    jinja::Items items;
    for (const ordered_json& item : node) items.push_back(to_value(item));
    return Value::sequence(std::move(items));
  }
  if (!node.is_object()) return Value::none();
  jinja::Entries entries;
  for (const auto& [key, value] : node.items()) entries.emplace_back(text_value(key), to_value(value));
  return Value::dict(std::move(entries));
}

// Templates build tokens from a role, as in '<|' + role + '|>'.
Value messages_value(const ordered_json& messages) {
  jinja::Items items;
  for (const ordered_json& message : messages) {
    jinja::Entries entries = to_value(message).as_dict();
    for (auto& [key, value] : entries) {
      if (key.as_string() != "role" || !value.is(Value::kString)) continue;
      const auto is_letter = [](char byte) { return byte >= 'a' && byte <= 'z'; };
      if (std::ranges::all_of(value.as_string(), is_letter)) value = Value::literal(value.as_string());
    }
    items.push_back(Value::dict(std::move(entries)));
  }
  return Value::sequence(std::move(items));
}

bool is_between(std::string_view name, std::string_view opener, std::string_view closer) {
  return name.size() > opener.size() + closer.size() && name.starts_with(opener) && name.ends_with(closer);
}

// Renders with a sentinel after the last message's content, and cuts the text there.
MarkedText render_unfinished(ordered_json messages,
                             const std::function<MarkedText(const ordered_json&)>& render) {
  if (messages.empty() || !messages.back().contains("content") || !messages.back()["content"].is_string()) {
    fail("continue_final_message needs a last message with content");
  }
  const std::string content = messages.back()["content"];
  messages.back()["content"] = fmt::format("{}{} ", content, kEndMark);
  const MarkedText rendered = render(messages);
  const std::string_view text = rendered.str();
  const std::size_t end = text.rfind(kEndMark);
  if (end == std::string::npos ||
      jinja::search(text, jinja::stripped(read_marks(content).str())) == std::string::npos) {
    fail("continue_final_message cannot be used: the chat template drops or changes the last message");
  }
  const bool keeps_spaces = text.substr(end + kEndMark.size()).starts_with(' ');
  return rendered.slice(keeps_spaces ? text.substr(0, end) : trim_end(text.substr(0, end), jinja::is_space));
}

struct Template {
  explicit Template(std::string text) : source(std::move(text)), block(jinja::parse(source)) {}

  std::string source;
  jinja::Block block;
};

std::optional<Template> parse_file(const fs::path& file) {
  const std::string text = read_file(file);
  std::optional<Template> parsed;
  blame_file(file, [&] {
    parsed.emplace(text.substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0));
  });
  return parsed;
}

// A lone one is named "default".
std::map<std::string, std::string> sources_by_name(const Field& field) {
  if (!field || field == Json::object()) return {};
  if (field.json().is_string()) return {{"default", field.as<std::string>()}};
  field.expect(field.json().is_array(), R"(a string, or a list of objects with "name" and "template")");
  std::map<std::string, std::string> sources;
  for (const Field& entry : field.items()) {
    sources[entry["name"].as<std::string>()] = entry["template"].as<std::string>();
  }
  return sources;
}

}  // namespace

std::string unquoted_text(std::string_view text) { return fmt::format("{0}{1}{0}", kUnquoteMark, text); }

MarkedText read_marks(std::string_view text) {
  MarkedText marked;
  for (bool quoted = true; !text.empty(); quoted = !quoted) {
    const std::string_view run = text.substr(0, text.find(kUnquoteMark));
    require_utf8(run, "a text for the chat template");
    marked.append(run, quoted);
    text.remove_prefix(std::min(run.size() + 1, text.size()));
  }
  return marked;
}

struct ChatTemplate::Parsed {
  std::optional<Template> usual, for_tools;
  std::map<std::string, AddedToken> special_tokens;
};

ChatTemplate::ChatTemplate(std::shared_ptr<const Parsed> parsed) : parsed_(std::move(parsed)) {}

std::optional<ChatTemplate> ChatTemplate::load(const fs::path& model, const std::optional<fs::path>& file) {
  constexpr const char* kUsualFile = "chat_template.jinja";
  constexpr const char* kToolsFile = "additional_chat_templates/tool_use.jinja";
  const ModelFiles files(model);
  Parsed parsed{.special_tokens = read_tokenizer_config(files).named_tokens};
  if (file) {
    parsed.usual = parse_file(*file);
  } else if (files.has(kUsualFile)) {
    parsed.usual = parse_file(files.path_of(kUsualFile));
    if (files.has(kToolsFile)) parsed.for_tools = parse_file(files.path_of(kToolsFile));
  } else {
    for (const char* name : kFilesWithTemplates) {
      const auto sources = sources_by_name(files.json_if_present(name)["chat_template"]);
      blame_file(files.path_of(name) += ": chat_template", [&] {
        if (sources.contains("default")) parsed.usual.emplace(sources.at("default"));
        if (sources.contains("tool_use")) parsed.for_tools.emplace(sources.at("tool_use"));
      });
      if (!sources.empty()) break;
    }
  }
  if (!parsed.usual && !parsed.for_tools) return std::nullopt;
  return ChatTemplate(std::make_shared<const Parsed>(std::move(parsed)));
}

ChatTemplate ChatTemplate::from_source(std::string source) {
  return ChatTemplate(std::make_shared<const Parsed>(Parsed{.usual = Template(std::move(source))}));
}

bool ChatTemplate::mentions(std::string_view text) const {
  return parsed_->usual && parsed_->usual->source.find(text) != std::string::npos;
}

ControlTokens ChatTemplate::control_tokens(const Tokenizer& tokenizer, std::string_view also) const {
  const std::string sources = fmt::format("{} {} {}", parsed_->usual ? parsed_->usual->source : "",
                                          parsed_->for_tools ? parsed_->for_tools->source : "", also);
  ControlTokens control(tokenizer.vocab_size());
  for (Token id = 0; id < tokenizer.vocab_size(); ++id) {
    // A normalizer may have put a space before it.
    const std::string_view name =
        trim_start(tokenizer.name_of(id), [](char32_t code) { return code == U'▁'; });
    const bool is_tag = is_between(name, "<", ">") || is_between(name, "[", "]");
    control[id] = tokenizer.is_special(id) || is_between(name, "<|", "|>") ||
                  is_between(name, "<｜", "｜>") || (is_tag && sources.find(name) != std::string::npos);
  }
  return control;
}

std::string ChatTemplate::identity() const {
  std::string text = fmt::format("{:?} {:?}", parsed_->usual ? parsed_->usual->source : "",
                                 parsed_->for_tools ? parsed_->for_tools->source : "");
  for (const auto& [name, token] : parsed_->special_tokens)
    text += fmt::format(" {:?} {:?}", name, token.content);
  return text;
}

MarkedText ChatTemplate::render(const ordered_json& messages, const ordered_json& variables,
                                ChatOptions options) const {
  const bool has_tools = variables.contains("tools") && !variables["tools"].is_null();
  const auto& chosen = has_tools && parsed_->for_tools ? parsed_->for_tools : parsed_->usual;
  if (!chosen) fail(R"(the model has a chat template for tools, but none named "default")");

  const auto render_messages = [&](const ordered_json& conversation) {
    return jinja::render(chosen->block, [&] {
      jinja::Entries entries = {
          {Value::literal("messages"), messages_value(conversation)},
          {Value::literal("add_generation_prompt"), Value::boolean(options.add_generation_prompt)}};
      for (const auto& [name, value] : variables.items())
        entries.emplace_back(text_value(name), to_value(value));
      for (const auto& [name, token] : parsed_->special_tokens) {
        entries.emplace_back(Value::literal(name), Value::literal(token.content));
      }
      for (const char* name : {"tools", "documents"})
        entries.emplace_back(Value::literal(name), Value::none());
      return entries;
    });
  };
  if (!options.continue_final_message) return render_messages(messages);
  if (options.add_generation_prompt)
    fail("continue_final_message and add_generation_prompt cannot both be true");
  return render_unfinished(messages, render_messages);
}

}  // namespace quire
