#include "api/endpoints.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <array>
#include <utility>

#include "api/anthropic/request.h"
#include "api/errors.h"
#include "api/openai/request.h"
#include "api/pooling/request.h"
#include "api/responses/request.h"
#include "api/tokens/request.h"
#include "engine/option_ranges.h"
#include "serving/pooling_run.h"
#include "serving/run.h"

namespace quire::api {
namespace {

using serving::Need;
using serving::Origin;
using serving::ServedModel;
using Use = serving::Allowance::Use;

// Empty if the body names the model itself. One that has just been unloaded is left for the engine to refuse.
std::string adapter_of(const ServedModel& model, const Field& body) {
  const std::string name = body["model"].value_or(model.name());
  return std::ranges::count(model.names, name) > 0 ? "" : name;
}

ReplyHeader header_of(const ServedModel& model, const std::string& adapter, const Origin& origin) {
  return {adapter.empty() ? model.name() : adapter, &model.prompter.tokenizer(), origin.id,
          model.options.return_tokens_as_token_ids};
}

class GeneratedReply final : public Reply {
 public:
  GeneratedReply(ServedModel& model, serving::TextRequest request, const Origin& origin,
                 std::unique_ptr<ReplyWriter> writer)
      : writer_(std::move(writer)), run_(model, std::move(request), origin, writer_->costs()) {}

  bool streamed() const override { return run_.streamed(); }
  bool done() const override { return run_.done(); }
  bool names_events() const override { return writer_->names_events(); }
  Json error_chunk(const std::exception& error) override { return writer_->error_chunk(error); }
  const serving::Account* account() const override { return &run_.account(); }

  std::vector<Json> next(std::chrono::milliseconds timeout) override {
    std::vector<Json> ready;
    if (done()) return ready;
    const std::vector<Delta> deltas = run_.next(timeout);
    writer_->set_fingerprint(run_.fingerprint());
    if (streamed()) {
      for (const Delta& delta : deltas) writer_->add_chunks(delta, run_.usage(), ready);
      if (done()) writer_->add_last_chunks(run_.usage(), ready);
    } else if (done()) {
      ready.push_back(writer_->whole(deltas, run_.usage()));
    }
    return ready;
  }

  std::vector<Json> keep_alive() override {
    std::vector<Json> chunks;
    writer_->add_keep_alive(chunks);
    return chunks;
  }

 private:
  std::unique_ptr<ReplyWriter> writer_;
  serving::Run run_;
};

class PooledReply final : public Reply {
 public:
  using Write = Json (*)(const pooling::Outcome& outcome);

  PooledReply(ServedModel& model, pooling::WireRequest wire, const Origin& origin, Write write)
      : write_(write),
        outcome_{.options = std::move(wire.reply),
                 .header = header_of(model, wire.request.params.adapter, origin)},
        run_(model, std::move(wire.request), origin, outcome_.options.costs()) {}

  bool streamed() const override { return false; }
  bool done() const override { return run_.done(); }
  bool names_events() const override { return false; }
  Json error_chunk(const std::exception& error) override { return body_of(error); }
  const serving::Account* account() const override { return &run_.account(); }

  std::vector<Json> next(std::chrono::milliseconds timeout) override {
    std::vector<Json> ready;
    if (std::optional<serving::PoolingResults> results = run_.next(timeout)) {
      outcome_.results = std::move(*results);
      outcome_.fingerprint = run_.fingerprint();
      outcome_.usage = run_.account().usage;
      ready.push_back(write_(std::exchange(outcome_, {})));
    }
    return ready;
  }

 private:
  Write write_;
  pooling::Outcome outcome_;
  serving::PoolingRun run_;
};

// For a request that needs no work of the engine.
class ReadyReply final : public Reply {
 public:
  explicit ReadyReply(Json body) { unread_.push_back(std::move(body)); }

  bool streamed() const override { return false; }
  bool done() const override { return unread_.empty(); }
  bool names_events() const override { return false; }
  Json error_chunk(const std::exception& error) override { return body_of(error); }
  const serving::Account* account() const override { return nullptr; }
  std::vector<Json> next(std::chrono::milliseconds) override { return std::exchange(unread_, {}); }

 private:
  std::vector<Json> unread_;
};

template <auto make_writer, typename ReplyOptions>
std::unique_ptr<Reply> start_generation(WireRequest<ReplyOptions> wire, ServedModel& model, const Field& body,
                                        const Origin& origin) {
  auto& [request, reply] = wire;
  request.params.adapter = adapter_of(model, body);
  auto writer = make_writer(std::move(reply), header_of(model, request.params.adapter, origin));
  return std::make_unique<GeneratedReply>(model, std::move(request), origin, std::move(writer));
}

// A wire format for generation is a request reader and a reply writer.
template <auto read, auto make_writer>
std::unique_ptr<Reply> generate(ServedModel& model, const Field& body, const Origin& origin) {
  return start_generation<make_writer>(read(body, model.defaults.sampling), model, body, origin);
}

// Only this one's requests can refer to earlier ones.
std::unique_ptr<Reply> respond(ServedModel& model, const Field& body, const Origin& origin) {
  return start_generation<responses::response_writer>(
      responses::read_request(body, model.defaults.sampling, origin), model, body, origin);
}

// A format for pooling is a reader and a writer too.
template <auto read, auto write>
std::unique_ptr<Reply> pool(ServedModel& model, const Field& body, const Origin& origin) {
  pooling::WireRequest wire = read(body, *model.inputs, model.engine.info());
  wire.request.params.adapter = adapter_of(model, body);
  return std::make_unique<PooledReply>(model, std::move(wire), origin, write);
}

std::unique_ptr<Reply> tokenize(ServedModel& model, const Field& body, const Origin& origin) {
  const std::vector<Token> tokens = serving::tokenize(openai::read_tokenize(body), model.prompter, origin);
  const bool with_names = body["return_token_strs"].value_or(false);
  // A number or a short string, in the JSON and as text.
  origin.allowance->hold(Use::kReply, tokens.size() * (with_names ? 160 : 40));
  Json names;
  if (with_names) {
    names = Json::array();
    for (const Token token : tokens) names.push_back(model.prompter.tokenizer().name_of(token));
  }
  // All the keys come first, as an object copies what it holds when it grows.
  Json reply = {{"count", tokens.size()},
                {"max_model_len", model.engine.info().max_model_len},
                {"tokens", nullptr},
                {"token_strs", nullptr}};
  reply["tokens"] = tokens;
  reply["token_strs"] = std::move(names);
  return std::make_unique<ReadyReply>(std::move(reply));
}

std::unique_ptr<Reply> detokenize(ServedModel& model, const Field& body, const Origin& origin) {
  const Tokenizer& tokenizer = model.prompter.tokenizer();
  const Field field = body["tokens"];
  field.limit_items(serving::kMaxTokenizeTokens);
  const auto tokens = field.as<std::vector<Token>>();
  const int vocab_size = std::max(model.engine.info().vocab_size, tokenizer.vocab_size());
  for (const Token id : tokens) {
    if (id < 0 || id >= vocab_size) field.refuse("must hold ids from 0 to {}, not {}", vocab_size - 1, id);
  }
  const std::size_t text_bytes = tokenizer.text_bytes(tokens);
  serving::check_reply_text(field.path(), text_bytes);
  origin.allowance->hold(Use::kReply, text_bytes * ReplyCosts().per_text_byte);
  return std::make_unique<ReadyReply>(
      Json{{"prompt", tokenizer.decode(tokens, /*skip_special_tokens=*/false)}});
}

std::unique_ptr<Reply> count_tokens(ServedModel& model, const Field& body, const Origin& origin) {
  const std::size_t count =
      serving::tokenize(anthropic::read_count_tokens(body), model.prompter, origin).size();
  return std::make_unique<ReadyReply>(Json{{"input_tokens", count}});
}

void limit_values(const Field& body, Need need) {
  ValueBudget budget;
  for (const auto& [key, value] : body.json().items()) {
    const bool holds_token_ids = key == "prompt" || key == "tokens" || key == "token_ids" ||
                                 (key == "input" && need != Need::kGenerate);
    if (!holds_token_ids) budget.spend(value, body.member(key, value));
  }
}

struct Endpoint {
  std::string_view path;
  std::unique_ptr<Reply> (*start)(ServedModel& model, const Field& body, const Origin& origin);
  Need need = Need::kGenerate;
};

constexpr std::array kEndpoints = {
    Endpoint{"/v1/completions", generate<openai::read_completion, openai::completion_writer>},
    Endpoint{"/v1/chat/completions", generate<openai::read_chat_completion, openai::chat_writer>},
    Endpoint{"/v1/responses", respond},
    Endpoint{"/v1/messages", generate<anthropic::read_request, anthropic::message_writer>},
    Endpoint{"/v1/messages/count_tokens", count_tokens},
    Endpoint{"/inference/v1/generate", generate<tokens::read_request, tokens::tokens_writer>},
    Endpoint{"/v1/embeddings", pool<pooling::read_embeddings, pooling::embeddings_reply>, Need::kEmbed},
    Endpoint{"/v1/rerank", pool<pooling::read_rerank, pooling::rerank_reply>, Need::kRerank},
    Endpoint{"/v2/rerank", pool<pooling::read_rerank_v2, pooling::rerank_reply>, Need::kRerank},
    Endpoint{"/rerank", pool<pooling::read_rerank, pooling::rerank_reply>, Need::kRerank},
    Endpoint{"/v1/score", pool<pooling::read_score, pooling::score_reply>, Need::kScore},
    Endpoint{"/score", pool<pooling::read_score, pooling::score_reply>, Need::kScore},
    Endpoint{"/classify", pool<pooling::read_classify, pooling::classify_reply>, Need::kClassify},
    Endpoint{"/tokenize", tokenize, Need::kAny},
    Endpoint{"/detokenize", detokenize, Need::kAny},
};

const Endpoint& endpoint_at(std::string_view path) {
  const auto* endpoint = std::ranges::find(kEndpoints, path, &Endpoint::path);
  if (endpoint == kEndpoints.end()) throw unknown_path(path);
  return *endpoint;
}

}  // namespace

std::vector<Json> Reply::keep_alive() { return {}; }

Need need_of(std::string_view path) { return endpoint_at(path).need; }

ServedModel& model_for(serving::Service& service, std::string_view path, const Json& body) {
  const Need need = need_of(path);
  if (!body.is_object()) throw InvalidRequest("", "The body must be a JSON object.");
  const auto name = Field(body, serving::refuse_request)["model"].optional<std::string>();
  // vLLM's benchmark asks for tokens by the `root` of a model's card. A served name comes first.
  const auto serves_name = [&](const ServedModel& model) {
    return std::ranges::count(model.all_names(), name) > 0;
  };
  if (need == Need::kAny && std::ranges::none_of(service.models(), serves_name)) {
    for (const ServedModel& model : service.models()) {
      if (model.options.engine.model == name) return service.model(model.name());
    }
  }
  return service.model(name, need);
}

std::unique_ptr<Reply> post(serving::Service& service, std::string_view path, const Json& body,
                            const Origin& origin) {
  ServedModel& model = model_for(service, path, body);
  const Field fields(body, serving::refuse_request);
  limit_values(fields, need_of(path));
  std::unique_ptr<Reply> reply = endpoint_at(path).start(model, fields, origin);
  if (!reply->account()) origin.allowance->leave_queue();
  return reply;
}

std::vector<std::string_view> post_paths() {
  std::vector<std::string_view> paths(kEndpoints.size());
  std::ranges::transform(kEndpoints, paths.begin(), &Endpoint::path);
  return paths;
}

Json model_card(const ServedModel& model, std::string_view name) {
  const int max_model_len = model.engine.info().max_model_len;
  return {{"id", name},
          {"object", "model"},
          {"created", model.created},
          {"owned_by", "quire"},
          {"root", model.options.engine.model},
          {"parent", std::ranges::count(model.names, name) > 0 ? Json() : Json(model.name())},
          {"max_model_len", max_model_len},
          {"task", kTaskNames[static_cast<int>(model.engine.info().task)]},
          // The rest is for Anthropic's clients.
          {"type", "model"},
          {"display_name", name},
          {"created_at", fmt::format("{:%FT%TZ}", fmt::gmtime(model.created))},
          {"lifecycle", "active"},
          {"max_input_tokens", max_model_len}};
}

}  // namespace quire::api
