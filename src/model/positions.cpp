// RoPE's arithmetic is in float and in transformers' order: late in a long context, a frequency's last bit
// shows in the angle.
#include "model/positions.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

namespace quire {
namespace {

constexpr float kUsualTheta = 10000;

// The context before scaling.
float trained_positions(const Field& file, const Field& rope, const ModelSpec& model) {
  constexpr const char* kKey = "original_max_position_embeddings";
  return file[kKey].count(rope[kKey].count(model.max_positions, kMaxPositions), kMaxPositions);
}

// As in vLLM, scaling lengthens the context whether max_position_embeddings says so or not.
int scaled_positions(double trained, double factor) {
  return std::clamp<double>(trained * factor, 1, kMaxPositions);
}

float inverse_frequency(float theta, int pair, int pairs) {
  return std::pow(theta, static_cast<float>(pair) / pairs);
}

// Llama 3.1's rule: long waves are slowed by the factor, short ones stay, and those between are blended.
void scale_as_llama3(const Field& file, const Field& rope, const ModelSpec& model,
                     PositionEncoding& encoding) {
  const float trained = trained_positions(file, rope, model);
  const float factor = rope["factor"].positive();
  const float low = rope["low_freq_factor"].positive();
  const float high = rope["high_freq_factor"].positive();
  if (high < low) rope["high_freq_factor"].refuse_value("must be at least low_freq_factor");
  for (float& frequency : encoding.rope_frequencies) {
    // PyTorch divides a number by a tensor through the reciprocal, which decides the last bit.
    const float wavelength = 1 / frequency * (2 * std::numbers::pi_v<float>);
    if (wavelength >= trained / low) {
      frequency /= factor;
    } else if (wavelength >= trained / high) {
      const float blend = (1 / wavelength * trained - low) / (high - low);
      frequency = (1 - blend) * frequency / factor + blend * frequency;
    }
  }
}

float yarn_magnitude(const Field& rope, double factor) {
  const auto growth = [&](double rate) { return factor > 1 ? 0.1 * rate * std::log(factor) + 1 : 1; };
  const auto is_set = [&](const char* key) { return rope[key] && rope[key] != 0; };
  const double usual = is_set("mscale") && is_set("mscale_all_dim")
                           ? growth(rope["mscale"].positive()) / growth(rope["mscale_all_dim"].positive())
                           : growth(1);
  return rope["attention_factor"].positive(usual);
}

// Pairs that turn more than beta_fast times in the trained context stay, those that turn less than beta_slow
// times are slowed by the factor, and those between are blended.
void scale_as_yarn(const Field& file, const Field& rope, float theta, ModelSpec& model,
                   PositionEncoding& encoding) {
  const int pairs = static_cast<int>(encoding.rope_frequencies.size());
  const float trained = trained_positions(file, rope, model);
  const float factor = rope["factor"].positive(model.max_positions / trained);
  const auto pair_that_turns = [&](double times) {
    return pairs * std::log(trained / (times * 2 * std::numbers::pi)) / std::log(double{theta});
  };
  double first = pair_that_turns(rope["beta_fast"].positive(32));
  double last = pair_that_turns(rope["beta_slow"].positive(1));
  if (rope["truncate"].value_or(true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2.0 * pairs - 1);
  const auto width = static_cast<float>(last == first ? 0.001 : last - first);
  for (int pair = 0; pair < pairs; ++pair) {
    const float kept = 1 - std::clamp((pair - static_cast<float>(first)) / width, 0.0f, 1.0f);
    const float slowed = 1 / (factor * inverse_frequency(theta, pair, pairs));
    encoding.rope_frequencies[pair] = slowed * (1 - kept) + encoding.rope_frequencies[pair] * kept;
  }
  encoding.rope_magnitude = yarn_magnitude(rope, factor);
  model.max_positions = scaled_positions(trained, factor);
}

// LongRoPE slows each pair by a factor of its own, from one list for sequences within the trained context and
// from another for longer ones. A token's key cannot wait to learn which its sequence will be, so the
// server's context chooses.
void scale_as_longrope(const Field& file, const Field& rope, float theta, int head_dim, ModelSpec& model,
                       PositionEncoding& encoding) {
  const int pairs = static_cast<int>(encoding.rope_frequencies.size());
  const auto slowed_by = [&](const Field& factors) {
    if (!factors.json().is_array() || std::ssize(factors.json()) != pairs) {
      factors.refuse_value("must list a factor for each of the {} rotated pairs", pairs);
    }
    std::vector<float> frequencies(head_dim / 2);
    for (int pair = 0; pair < pairs; ++pair) {
      frequencies[pair] = 1 / (factors.item(pair).positive() * inverse_frequency(theta, pair, pairs));
    }
    return frequencies;
  };
  const double trained = trained_positions(file, rope, model);
  const double factor = rope["factor"].positive(model.max_positions / trained);
  encoding.rope_frequencies = slowed_by(rope["short_factor"]);
  encoding.rope_magnitude =
      rope["attention_factor"].positive(factor > 1 ? std::sqrt(1 + std::log(factor) / std::log(trained)) : 1);
  if (model.max_positions <= trained) return;
  model.long_rope_frequencies = slowed_by(rope["long_factor"]);
  model.sure_positions = trained;
  model.beyond_sure = fmt::format(
      "A --max-model-len above {}, up to {}, switches all requests to the model's RoPE for long contexts",
      *model.sure_positions, model.max_positions);
}

int rotated_pairs(const Field& share, int head_dim) {
  const double channels = std::floor(head_dim * share.positive(1));
  if (channels < 2 || channels > head_dim || std::fmod(channels, 2) != 0) {
    share.refuse_value("must take an even number of a head's {} channels", head_dim);
  }
  return static_cast<int>(channels) / 2;
}

}  // namespace

Field rope_settings(const Field& file) {
  return file[file["rope_scaling"].json().empty() ? "rope_parameters" : "rope_scaling"];
}

Field with_default_rope(const Field& file, const char* parameters) {
  if (rope_settings(file)) return file;
  Json settings = file.json();
  settings["rope_parameters"] = Json::parse(parameters);
  return file.with_value(std::move(settings));
}

PositionEncoding read_rope_of(const Field& file, const Field& rope, int head_dim, RopeSpan span,
                              ModelSpec& model) {
  const auto setting = [&](const char* key) { return rope[key] ? rope[key] : file[key]; };
  const Field type = rope[rope["rope_type"] ? "rope_type" : "type"];
  const Field share = setting("partial_rotary_factor");
  const bool is_proportional = type == "proportional";
  if (span == RopeSpan::kWholeHead && !is_proportional) {
    share.refuse_unless(1, "this architecture rotates the whole head");
  }
  const float theta = setting("rope_theta").positive(kUsualTheta);
  const int pairs = rotated_pairs(share, head_dim);
  PositionEncoding encoding;
  for (int pair = 0; pair < pairs; ++pair) {
    encoding.rope_frequencies.push_back(
        1 / inverse_frequency(theta, pair, is_proportional ? head_dim / 2 : pairs));
  }
  // Older code saved these tables, which follow from the config.
  model.tensors.harmless.insert({"rotary_emb.inv_freq", "rotary_emb.cos_cached", "rotary_emb.sin_cached"});
  if (!is_proportional && 2 * pairs < head_dim) model.tensors.rotated_channels = 2 * pairs;

  if (is_proportional) {
    for (float& frequency : encoding.rope_frequencies) frequency /= rope["factor"].positive(1);
  } else if (type == "linear") {
    const float factor = rope["factor"].positive();
    for (float& frequency : encoding.rope_frequencies) frequency /= factor;
    model.max_positions = scaled_positions(model.max_positions, factor);
  } else if (type == "llama3") {
    scale_as_llama3(file, rope, model, encoding);
  } else if (type == "longrope") {
    scale_as_longrope(file, rope, theta, head_dim, model, encoding);
  } else if (type == "yarn") {
    scale_as_yarn(file, rope, theta, model, encoding);
  } else {
    type.refuse_unless(
        "default",
        "only the RoPE types default, linear, llama3, longrope, proportional and yarn are supported");
  }
  const auto is_finite = [&](float frequency) { return std::isfinite(frequency * model.max_positions); };
  if (!std::ranges::all_of(encoding.rope_frequencies, is_finite) ||
      !std::ranges::all_of(model.long_rope_frequencies, is_finite) ||
      !std::isfinite(encoding.rope_magnitude)) {
    setting("rope_theta").refuse_value("with the other settings, RoPE's numbers are not finite");
  }
  encoding.rope_frequencies.resize(head_dim / 2);
  return encoding;
}

void read_rope(const Field& file, ModelSpec& model, RopeSpan span) {
  const Field rope = rope_settings(file);
  for (const char* kind : {"full_attention", "sliding_attention"}) {
    rope[kind].refuse_unless(nullptr, "only one RoPE for all layers is supported");
  }
  // Model cards say to add a rope_scaling. transformers then drops rope_parameters, and its theta with it.
  if (const Field theta = file["rope_parameters"]["rope_theta"];
      theta && !rope["rope_theta"] && theta.positive() != file["rope_theta"].positive(kUsualTheta)) {
    theta.refuse_value("rope_scaling would discard it; move the scaling's keys into rope_parameters");
  }
  const PositionEncoding encoding =
      read_rope_of(file, rope, model.layers.front().attention.head_dim, span, model);
  for (LayerSpec& layer : model.layers) layer.attention.positions = encoding;
}

// The slopes of a power of two of heads fall geometrically to 1 / 256. Further heads take those halfway
// between.
void use_alibi(ModelSpec& model) {
  for (LayerSpec& layer : model.layers) {
    AttentionSpec& attention = layer.attention;
    const int regular = static_cast<int>(std::bit_floor<unsigned>(attention.query_heads));
    attention.positions = {.rope_frequencies = std::vector<float>(attention.head_dim / 2)};
    for (int head = 0; head < attention.query_heads; ++head) {
      const double step = head < regular ? head + 1 : head - regular + 0.5;
      attention.positions.alibi_slopes.push_back(static_cast<float>(std::exp2(-8 * step / regular)));
    }
  }
}

std::vector<bool> layers_of_type(const Field& file, const char* type, int layers,
                                 const LayerRule& by_default) {
  const Field types = file["layer_types"];
  if (types && (!types.json().is_array() || std::ssize(types.json()) != layers)) {
    types.refuse_value("must list the type of each of the {} layers", layers);
  }
  std::vector<bool> matches;
  for (int layer = 0; layer < layers; ++layer) {
    matches.push_back(types ? types.item(layer) == type : by_default(layer));
    if (types && !matches.back() && types.item(layer) != "full_attention") {
      types.refuse_value("only full_attention and {} are supported", type);
    }
  }
  return matches;
}

void read_windows(const Field& file, int window, const LayerRule& slides_by_default, ModelSpec& model) {
  const int layers = static_cast<int>(model.layers.size());
  const std::vector<bool> slides = layers_of_type(file, "sliding_attention", layers, slides_by_default);
  for (int layer = 0; layer < layers; ++layer) {
    if (!slides[layer]) continue;
    if (window == 0 && file["layer_types"]) {
      file["layer_types"].refuse_value(
          "only full_attention, and sliding_attention with a window in use, are supported");
    }
    model.layers[layer].attention.window = window;
  }
}

}  // namespace quire
