#include "engine/pooling.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace quire {
namespace {

void activate(PoolerSpec::Activation activation, std::vector<float>& values) {
  const auto divide_by = [&](double total) {
    for (float& value : values) value = static_cast<float>(value / total);
  };
  if (activation == PoolerSpec::Activation::kSigmoid) {
    for (float& value : values) value = 1 / (1 + std::exp(-value));
  } else if (activation == PoolerSpec::Activation::kSoftmax) {
    const float largest = std::ranges::max(values);
    for (float& value : values) value = std::exp(value - largest);
    divide_by(std::accumulate(values.begin(), values.end(), 0.0));
  } else {
    constexpr double kLeastLength = 1e-12;  // As in PyTorch's normalize.
    double squares = 0;
    for (const double value : values) squares += value * value;
    divide_by(std::max(std::sqrt(squares), kLeastLength));
  }
}

}  // namespace

Pooling::Pooling(const ModelSpec& model, PoolingRequest request)
    : model_(&model), request_(std::move(request)) {}

// The output row is the one from which a token would be sampled. No earlier row sees the padding after it.
Request Pooling::take_request() {
  Request request{.max_tokens = 1,
                  .cache_salt = std::move(request_.cache_salt),
                  .default_seed = 0,
                  .tenant = std::move(request_.tenant),
                  .adapter = std::move(request_.adapter)};
  for (PoolingInput& input : request_.inputs) {
    std::vector<Token>& tokens = request.prompts.emplace_back(std::move(input.tokens));
    while (tokens.size() > 1 && tokens.back() == model_->pooler->skipped_padding) tokens.pop_back();
  }
  return request;
}

void Pooling::complete_slice(int input, Batch& batch) const {
  const std::optional<EncoderSpec>& encoder = model_->encoder;
  if (!encoder) return;
  const PoolingInput& own = request_.inputs[input];
  const SequenceSlice& slice = batch.slices.back();
  int position = encoder->first_position();
  for (int i = 0; i < slice.tokens; ++i) {
    const Token token = batch.tokens[slice.first_row + i];
    batch.positions.push_back(token == encoder->positionless_token ? token : position++);
    batch.token_types.push_back(own.token_types.empty() ? 0 : own.token_types[i]);
  }
  if (model_->pooler->mode != PoolerSpec::Mode::kLast)
    batch.output_rows.back() = slice.first_row + own.unpooled_tokens;
}

std::optional<std::vector<float>> Pooling::output(std::span<const float> rows, int row) const {
  const PoolerSpec& pooler = *model_->pooler;
  const std::size_t width = pooler.outputs(model_->hidden_size);
  const std::span<const float> own = rows.subspan(row * width, width);
  if (!std::ranges::all_of(own, [](float value) { return std::isfinite(value); })) return std::nullopt;
  std::vector<float> values(own.begin(),
                            own.begin() + request_.dimensions.value_or(pooler.dimensions.value_or(width)));
  if (request_.use_activation.value_or(pooler.activates)) activate(pooler.activation, values);
  return values;
}

}  // namespace quire
