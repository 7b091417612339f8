#include "serving/pooling_request.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "serving/errors.h"
#include "serving/footprint.h"
#include "text/utf8.h"

namespace quire::serving {
namespace {

using Truncation = InputOptions::Truncation;

// The tokenizer looks up only after so many bytes, which a flood of short texts may never come to.
constexpr std::size_t kInputsBetweenChecks = 256;

// Of the texts and of the prompt before each. JSON's parser has checked their UTF-8, but a file of plain
// rows has not.
std::size_t checked_text_bytes(const PoolingTexts& texts) {
  std::size_t bytes = texts.prompt ? texts.prompt->size() * texts.texts.size() : 0;
  for (const Prompt& input : texts.texts) {
    const auto* text = std::get_if<std::string>(&input.content);
    if (!text) continue;
    try {
      require_utf8(*text, "the text");
    } catch (const std::runtime_error& error) {
      throw InvalidRequest(input.field, error.what());
    }
    bytes += text->size();
  }
  return bytes;
}

// Makes the engine's inputs one by one, so that a request is refused as soon as it is too large.
class PoolingInputs {
 public:
  PoolingInputs(const TextPoolingRequest& request, const InputEncoder& encoder, const EngineInfo& engine,
                const Origin& origin)
      : request_(request),
        encoder_(encoder),
        engine_(engine),
        origin_(origin),
        frame_(request.add_special_tokens ? encoder.frame() : Frame()),
        most_tokens_(
            std::min(request.truncated_tokens.value_or(engine.max_model_len), engine.max_model_len)) {}

  void add_each(const PoolingTexts& texts) {
    InputOptions options = options_for(texts);
    for (const Prompt& input : texts.texts) {
      options.limit.refuse = [&](const std::string& count) { refuse_long(input, count); };
      const auto* text = std::get_if<std::string>(&input.content);
      add(input,
          [&] { return text ? encoder_.encode(*text, options) : EncodedInput{.tokens = ids_of(input)}; });
    }
  }

  void add_pairs() {
    const std::vector<Prompt>& queries = request_.queries.texts;
    InputOptions options = options_for(request_.queries);
    for (const Prompt& document : request_.inputs.texts) {
      const Prompt& query = queries[queries.size() == 1 ? 0 : inputs_.size()];
      options.limit.refuse = [&](const std::string& count) { refuse_long(document, count, &query); };
      add(document, [&] {
        return encoder_.encode_pair(std::get<std::string>(query.content),
                                    std::get<std::string>(document.content), options);
      });
    }
  }

  std::vector<PoolingInput> take() { return std::move(inputs_); }

 private:
  InputOptions options_for(const PoolingTexts& texts) const {
    return {.prompt = texts.prompt,
            .add_special_tokens = request_.add_special_tokens,
            .limit = {.tokens = static_cast<std::size_t>(most_tokens_)},
            .truncation = request_.truncation};
  }

  [[noreturn]] void refuse_long(const Prompt& input, const std::string& count,
                                const Prompt* query = nullptr) const {
    const std::string subject =
        query ? fmt::format("'{}' with '{}'", input.field, query->field) : fmt::format("'{}'", input.field);
    if (request_.truncation != Truncation::kNone) {
      throw InvalidRequest(
          input.field,
          fmt::format("{} cannot be cut to {} token(s), as its special tokens or its instruction "
                      "leave no room for the text.",
                      subject, most_tokens_));
    }
    refuse_length(
        input.field, engine_.max_model_len,
        fmt::format("{} has {} tokens. Split it, or have it cut: add \"truncate\": true to the request, "
                    "or --truncate to a batch job.",
                    subject, count));
  }

  // Ids from another tokenizer may all be in the vocabulary, but they will not have this one's frame.
  void check_ids(const Prompt& input, std::span<const Token> ids) const {
    constexpr const char* kAdvice =
        "If the client tokenizes as for OpenAI's models, have it send text instead (in LangChain, with "
        "check_embedding_ctx_length=False)";
    for (const Token id : ids) {
      if (id >= 0 && id < engine_.vocab_size) continue;
      refuse_request({input.field, fmt::format("has the token id {}, but this model's ids are 0 to {}. {}",
                                               id, engine_.vocab_size - 1, kAdvice)});
    }
    if (ids.size() >= frame_.before.size() + frame_.after.size() &&
        std::ranges::equal(ids.first(frame_.before.size()), frame_.before) &&
        std::ranges::equal(ids.last(frame_.after.size()), frame_.after)) {
      return;
    }
    refuse_request(
        {input.field,
         fmt::format("lacks the special tokens of this model's texts, {} before and {} after. {}. To "
                     "do without them, set add_special_tokens to false",
                     frame_.before, frame_.after, kAdvice)});
  }

  std::vector<Token> ids_of(const Prompt& input) const {
    std::vector<Token> ids = std::get<std::vector<Token>>(input.content);
    check_ids(input, ids);
    const auto excess = std::ssize(ids) - most_tokens_;
    if (excess <= 0) return ids;
    const auto text =
        std::ranges::subrange(ids.begin() + std::ssize(frame_.before), ids.end() - std::ssize(frame_.after));
    if (request_.truncation == Truncation::kNone || excess >= std::ssize(text)) {
      refuse_long(input, std::to_string(ids.size()));
    }
    const auto first = request_.truncation == Truncation::kLeft ? text.begin() : text.end() - excess;
    ids.erase(first, first + excess);
    ids.shrink_to_fit();
    return ids;
  }

  void add(const Prompt& source, const std::function<EncodedInput()>& encode) {
    EncodedInput encoded;
    try {
      encoded = encode();
    } catch (const ChatRefusal& refusal) {
      refuse_request({source.field, refusal.what()});
    }
    if (encoded.tokens.empty()) refuse_request({source.field, "must not be empty"});
    tokens_ += encoded.tokens.size();
    if (tokens_ > kMaxTokensOfChoices) {
      refuse_request({request_.field, fmt::format("has more than the limit of {} tokens: split the request",
                                                  kMaxTokensOfChoices)});
    }
    bytes_ += pooling_input_bytes(inputs_.emplace_back(
        PoolingInput{std::move(encoded.tokens), std::move(encoded.token_types), encoded.unpooled_tokens}));
    origin_.allowance->hold(Allowance::Use::kRequest, bytes_);
    if (inputs_.size() % kInputsBetweenChecks == 0) origin_.check_wanted();
  }

  const TextPoolingRequest& request_;
  const InputEncoder& encoder_;
  const EngineInfo& engine_;
  const Origin& origin_;
  Frame frame_;
  int most_tokens_;
  std::vector<PoolingInput> inputs_;
  std::size_t tokens_ = 0;
  std::size_t bytes_ = 0;
};

void cut_each(PoolingTexts& texts, Truncation truncation, const InputEncoder& encoder) {
  if (!texts.max_tokens) return;
  for (Prompt& input : texts.texts) {
    auto& text = std::get<std::string>(input.content);
    text = encoder.cut(text, *texts.max_tokens, /*keeps_last=*/truncation == Truncation::kLeft);
  }
}

void check_pooling_totals(const TextPoolingRequest& request, bool reads_pairs) {
  const std::size_t queries = request.queries.texts.size();
  const std::size_t inputs = request.inputs.texts.size();
  if (queries > 1 && queries != inputs) {
    refuse_request(
        {request.field,
         fmt::format("has {} item(s) for {} queries: give one query, or one for each", inputs, queries)});
  }
  if (!reads_pairs) {
    check_total(request.field, "The number of texts to embed", queries + inputs, kMaxChoices);
  }
  const std::size_t repeats = reads_pairs && queries == 1 ? inputs : 1;
  check_total(request.field, "The number of bytes of text, with the prompt and the query of each input,",
              checked_text_bytes(request.queries) * repeats + checked_text_bytes(request.inputs),
              kMaxPoolingTextBytes);
}

}  // namespace

PreparedPooling prepare_pooling(TextPoolingRequest request, const InputEncoder& encoder,
                                const EngineInfo& engine, const Origin& origin) {
  const bool reads_pairs = !request.queries.texts.empty() && engine.task == Task::kClassify;
  check_pooling_totals(request, reads_pairs);

  PreparedPooling prepared{.request = std::move(request.params)};
  const EncodeWatch watch = watch_tokenizer(origin);
  cut_each(request.queries, request.truncation, encoder);
  cut_each(request.inputs, request.truncation, encoder);
  PoolingInputs inputs(request, encoder, engine, origin);
  if (reads_pairs) {
    inputs.add_pairs();
  } else {
    inputs.add_each(request.queries);
    inputs.add_each(request.inputs);
    prepared.embedded_queries = request.queries.texts.size();
  }
  origin.allowance->hold(Allowance::Use::kScratch, 0);

  prepared.request.inputs = inputs.take();
  prepared.request.tenant = origin.tenant;
  prepared.request.cache_salt.insert(0, origin.tenant);
  check_pooling_request(prepared.request, engine, request.field);
  return prepared;
}

}  // namespace quire::serving
