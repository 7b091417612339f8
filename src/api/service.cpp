#include "api/service.h"

#include <fmt/chrono.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <nlohmann/json.hpp>

#include "api/anthropic_format.h"
#include "api/anthropic_request.h"
#include "api/generation_defaults.h"
#include "api/grammars.h"
#include "api/job_limits.h"
#include "api/limits.h"
#include "api/openai_chat.h"
#include "api/openai_format.h"
#include "api/openai_request.h"
#include "api/page_state.h"
#include "api/reply.h"
#include "api/responses_format.h"
#include "api/responses_request.h"
#include "api/seed_sequence.h"
#include "api/settings.h"
#include "api/template_input.h"
#include "api/unread_fields.h"
#include "base/error.h"
#include "engine/model_folders.h"
#include "hub/hub.h"
#include "model/config.h"
#include "text/encode_watch.h"

namespace quire::api {
namespace {

std::filesystem::path locate_tokenizer(const std::filesystem::path& model_folder,
                                       const ServiceOptions& options) {
  const bool is_models = options.tokenizer.value_or(options.engine.model) == options.engine.model;
  if (is_models && !options.tokenizer_revision) return model_folder;
  try {
    return locate_checkpoint({.model = options.tokenizer.value_or(options.engine.model),
                              .revision = options.tokenizer_revision.value_or(EngineOptions().revision),
                              .with_weights = false,
                              .check = nullptr});
  } catch (const std::runtime_error& error) {
    fail("--tokenizer: {}", error.what());
  }
}

// The config comes first, as its errors say best what is wrong with a folder. Random weights may come
// without a tokenizer.
Prompter load_prompter(const std::filesystem::path& model_folder, const ServiceOptions& options) {
  const int vocab_size = read_model_spec(model_folder).vocab_size;
  const std::filesystem::path folder = locate_tokenizer(model_folder, options);
  const bool needs_tokenizer = options.engine.load_format != LoadFormat::kDummy || folder != model_folder;
  Prompter prompter{.tokenizer = needs_tokenizer || has_tokenizer(folder) ? load_tokenizer(folder)
                                                                          : byte_tokenizer(vocab_size),
                    .tokenizer_folder = folder,
                    .chat_template = ChatTemplate::load(folder, options.chat_template),
                    .default_variables = Json::parse(options.default_template_variables),
                    .quotes_messages = !options.special_tokens_in_messages};
  if (!prompter.chat_template) {
    prompter.builtin_chat = find_builtin_chat(model_folder, *prompter.tokenizer, prompter.quotes_messages);
  } else if (prompter.quotes_messages) {
    prompter.control_tokens = prompter.chat_template->control_tokens(
        *prompter.tokenizer, fmt::format("{}{}", kResultOpener, kResultCloser));
  }
  prompter.dialect =
      detect_dialect(prompter.chat_template, *prompter.tokenizer, options.call_format, options.reasoning);
  return prompter;
}

// Tuned versions of one model often rename a few reserved tokens, which costs only a few drafts.
void check_draft_tokenizer(const Tokenizer& draft, const Tokenizer& target) {
  int differing = 0;
  for (Token id = 0; id < target.vocab_size(); ++id) differing += draft.bytes_of(id) != target.bytes_of(id);
  if (differing <= target.vocab_size() / 100) return;
  fail("--draft-model must have the model's vocabulary, but {} of its {} token ids mean something else there",
       differing, target.vocab_size());
}

// A tokenizer or template that Quire cannot read is reported before the weights are downloaded.
std::filesystem::path locate(const ServiceOptions& options) {
  return locate_model(options.engine, [&](const std::filesystem::path& model_folder) {
    const std::filesystem::path folder = locate_tokenizer(model_folder, options);
    load_tokenizer(folder);
    ChatTemplate::load(folder, options.chat_template);
  });
}

// Names the models by their folders, so that the engine does not ask the hub again, or read a tokenizer.
EngineOptions completed(EngineOptions options, const std::filesystem::path& folder,
                        const Tokenizer& tokenizer) {
  options.model = folder;
  adopt_tokenizer(tokenizer, options);
  if (options.draft_model.empty()) return options;
  options.draft_model = locate_draft_model(options);
  if (has_tokenizer(folder) && has_tokenizer(options.draft_model)) {
    check_draft_tokenizer(*load_tokenizer(options.draft_model), tokenizer);
  }
  return options;
}

struct ServedModel {
  ServedModel(const ServiceOptions& options, const std::filesystem::path& folder)
      : prompter(load_prompter(folder, options)),
        defaults(options.generation_config == GenerationConfig::kAuto ? read_generation_defaults(folder)
                                                                      : GenerationDefaults()),
        engine(completed(options.engine, folder, *prompter.tokenizer)),
        grammars(*prompter.tokenizer, engine.info().vocab_size,
                 std::chrono::seconds(options.max_grammar_seconds)),
        names(options.served_model_names.empty() ? std::vector{options.engine.model}
                                                 : options.served_model_names),
        author{.model_name = names[0], .fingerprint = engine.info().fingerprint},
        metrics(author.model_name, options.engine, engine.info()),
        seeds(options.seed) {
    author.tokenizer = prompter.tokenizer.get();
    prompter.context = {static_cast<std::size_t>(engine.info().max_model_len), /*is_context=*/true};
  }

  void check_model(std::string_view name) const {
    if (std::ranges::count(names, name) != 0) return;
    throw StatusError(
        404,
        fmt::format("The model '{:.200}' does not exist. This is '{}'.", name, fmt::join(names, "' or '")),
        "model", "model_not_found");
  }

  // These two come before the engine, so that a bad file is reported at once.
  Prompter prompter;
  GenerationDefaults defaults;
  StepLoop engine;
  Grammars grammars;
  std::vector<std::string> names;
  Author author;
  Metrics metrics;
  SeedSequence seeds;
  std::time_t created = std::time(nullptr);
};

void drop_unreachable_limit(Request& request, int max_model_len) {
  if (request.max_tokens > max_model_len - std::ssize(request.prompts.front())) request.max_tokens.reset();
}

// An API for generation is a way to read a Job and a way to write its results.
template <auto read_job, auto make_format>
std::unique_ptr<Reply> generate(ServedModel& model, const Field& body, const Origin& origin) {
  Job job = read_job(body, model.prompter, model.defaults.sampling);
  job.origin = {origin.id, origin.arrival};
  job.request.tenant = origin.tenant;
  job.request.default_seed = origin.default_seed;
  job.request.cache_salt.insert(0, origin.tenant);
  job.states_length = job.request.max_tokens.has_value();
  model.defaults.limit_length(job.request, model.engine.info().max_model_len);
  if (job.context_may_end_it) drop_unreachable_limit(job.request, model.engine.info().max_model_len);
  check_job(job, model.engine.info());
  std::unique_ptr<Format> format = make_format(body, job, model.author);
  Allowance& allowance = *origin.allowance;
  hold_room(job, *format, model.engine.info(), allowance);
  if (job.shape) {
    job.constraints.grammar = model.grammars.compile(*job.shape, origin);
    hold_room(job, *format, model.engine.info(), allowance);  // Only now is the grammar's size known.
  }
  if (!job.request.sampling.seed && !origin.default_seed) {
    job.request.default_seed = model.seeds.next(origin.tenant);
  }
  auto run = std::make_unique<Run>(std::move(job), model.engine, *model.prompter.tokenizer, model.metrics,
                                   allowance);
  return generated_reply(std::move(run), std::move(format), allowance);
}

std::unique_ptr<Reply> tokenize(ServedModel& model, const Field& body, const Origin& origin) {
  if (body["prompt"] && body["messages"]) body["prompt"].refuse("cannot be combined with 'messages'");
  const std::vector<Token> tokens = body["messages"]
                                        ? model.prompter.encode(read_chat(body), TokenLimit())
                                        : model.prompter.encode_text(body["prompt"], body, TokenLimit());
  refuse_unread(body, Output::kPrompt);
  const bool with_names = body["return_token_strs"].value_or(false);
  // A number or a short string, in the JSON and as text.
  origin.allowance->hold(Allowance::Use::kReply, tokens.size() * (with_names ? 160 : 40));
  Json names;
  if (with_names) {
    names = Json::array();
    for (const Token token : tokens) names.push_back(model.prompter.tokenizer->name_of(token));
  }
  // All the keys come first, as an object copies what it holds when it grows.
  Json reply = {{"count", tokens.size()},
                {"max_model_len", model.engine.info().max_model_len},
                {"tokens", nullptr},
                {"token_strs", nullptr}};
  reply["tokens"] = tokens;
  reply["token_strs"] = std::move(names);
  return ready_reply(std::move(reply));
}

std::unique_ptr<Reply> detokenize(ServedModel& model, const Field& body, const Origin& origin) {
  const Field field = body["tokens"];
  field.limit_items(kMaxTokenizeTokens);
  const auto tokens = field.as<std::vector<Token>>();
  const int vocab_size = std::max(model.engine.info().vocab_size, model.prompter.tokenizer->vocab_size());
  for (const Token id : tokens) {
    if (id < 0 || id >= vocab_size) field.refuse("must hold ids from 0 to {}, not {}", vocab_size - 1, id);
  }
  const std::size_t text_bytes = model.prompter.tokenizer->text_bytes(tokens);
  check_reply_text(field, text_bytes);
  origin.allowance->hold(Allowance::Use::kReply, text_bytes * ReplyCosts().per_text_byte);
  return ready_reply({{"prompt", model.prompter.tokenizer->decode(tokens, /*skip_special_tokens=*/false)}});
}

std::unique_ptr<Reply> count_tokens(ServedModel& model, const Field& body, const Origin&) {
  const Conversation conversation = read_anthropic_conversation(body);
  refuse_unread(body, Output::kPrompt);
  return ready_reply({{"input_tokens", model.prompter.encode(conversation, TokenLimit()).size()}});
}

void limit_values(const Field& body) {
  ValueBudget budget;
  for (const auto& [key, value] : body.json().items()) {
    const bool holds_token_ids = key == "prompt" || key == "tokens";
    if (!holds_token_ids) budget.spend(value, body.member(key, value));
  }
}

struct Route {
  std::string_view path;
  std::unique_ptr<Reply> (*start)(ServedModel& model, const Field& body, const Origin& origin);
};

constexpr std::array kRoutes = {
    Route{"/v1/completions", generate<read_completion, completion_format>},
    Route{"/v1/chat/completions", generate<read_chat_completion, chat_completion_format>},
    Route{"/v1/responses", generate<read_response, responses_format>},
    Route{"/v1/messages", generate<read_anthropic_message, anthropic_format>},
    Route{"/v1/messages/count_tokens", count_tokens},
    Route{"/tokenize", tokenize},
    Route{"/detokenize", detokenize},
};

}  // namespace

struct Service::Impl : ServedModel {
  using ServedModel::ServedModel;
};

Service::Service(const ServiceOptions& options) : impl_(std::make_unique<Impl>(options, locate(options))) {}

Service::~Service() = default;

std::unique_ptr<Reply> Service::post(std::string_view path, const Json& body, const Origin& origin) {
  const auto* route = std::ranges::find(kRoutes, path, &Route::path);
  if (route == kRoutes.end()) throw unknown_path(path);
  if (!body.is_object()) throw InvalidRequest("", "The body must be a JSON object.");
  const Field fields(body, refuse_request);
  impl_->check_model(fields["model"].value_or(model_name()));
  limit_values(fields);
  const EncodeWatch watch([&](std::size_t scratch_bytes) {
    origin.check_wanted();
    origin.allowance->hold(Allowance::Use::kScratch, scratch_bytes);
  });
  std::unique_ptr<Reply> reply = route->start(*impl_, fields, origin);
  origin.allowance->hold(Allowance::Use::kScratch, 0);
  if (!reply->account()) origin.allowance->leave_queue();
  return reply;
}

std::vector<std::string_view> Service::post_paths() {
  std::vector<std::string_view> paths(kRoutes.size());
  std::ranges::transform(kRoutes, paths.begin(), &Route::path);
  return paths;
}

Json Service::model_card(std::string_view name) const {
  impl_->check_model(name);
  return {{"id", name},
          {"object", "model"},
          {"created", impl_->created},
          {"owned_by", "quire"},
          {"max_model_len", engine().info().max_model_len},
          // The rest is for Anthropic's clients.
          {"type", "model"},
          {"display_name", name},
          {"created_at", fmt::format("{:%FT%TZ}", fmt::gmtime(impl_->created))},
          {"lifecycle", "active"},
          {"max_input_tokens", engine().info().max_model_len}};
}

std::string Service::metrics() const { return impl_->metrics.text(engine().stats()); }

void Service::count_http_response(int status) { impl_->metrics.http_response(status); }

Json Service::page_state() const { return api::page_state(model_name(), engine(), impl_->metrics); }

Json Service::settings() const {
  return describe_settings(engine().info(), impl_->prompter, impl_->defaults);
}

std::optional<int> Service::max_new_tokens() const { return impl_->defaults.max_new_tokens; }

const std::vector<std::string>& Service::model_names() const { return impl_->names; }

const StepLoop& Service::engine() const { return impl_->engine; }

StatusError unknown_path(std::string_view path) {
  return {404, fmt::format("The path {:.200} does not exist.", path), "", "unknown_url"};
}

}  // namespace quire::api
