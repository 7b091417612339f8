// The target gguf. An input is tried as it is, and then with bytes for its tensors after it, so that a seed
// need hold little but a header.
#include <fmt/format.h>

#include <algorithm>

#include "checkpoint/weights.h"
#include "model/config.h"
#include "serving/generation_defaults.h"
#include "tests/fuzz/harness.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace quire::fuzz {
namespace {

const std::string kGgufData(1 << 16, '\xBC');  // Small negative floats.

// Of each kind of tensor that is cut or reordered. Any may be missing.
void read_layer(Weights& weights, const ModelSpec& model, int index) {
  const LayerSpec& layer = model.layers[index];
  const int hidden = model.hidden_size;
  const auto read = [&](const std::string& module, int rows, int columns) {
    const std::string name = fmt::format("model.layers.{}.{}", index, module);
    if (rows == 0 || !weights.contains(name)) return;
    const Tensor tensor = columns == 1 ? weights.vector(name, rows) : weights.matrix(name, rows, columns);
    check(std::ssize(floats_of(tensor)) == std::int64_t{rows} * columns, "a tensor has its shape");
    check(weights.scheme_of(name) ==
              (tensor.quantized ? std::optional(tensor.quantized->scheme()) : std::nullopt),
          "a tensor has the scheme that was announced");
  };
  read("mlp.up_proj.weight", layer.mlp.size, hidden);
  if (const auto& experts = layer.experts) {
    read(fmt::format("mlp.experts.{}.up_proj.weight", experts->count - 1), experts->size, hidden);
  }
  if (const auto& delta = layer.gated_delta) {
    read("linear_attn.in_proj_qkv.weight", delta->conv_columns(), hidden);
    read("linear_attn.in_proj_z.weight", delta->out_columns(), hidden);
    read("linear_attn.in_proj_a.weight", delta->value_heads, hidden);
    read("linear_attn.out_proj.weight", hidden, delta->out_columns());
    read("linear_attn.A_log", delta->value_heads, 1);
  } else {
    read("self_attn.v_proj.weight", layer.attention.kv_heads * layer.attention.head_dim, hidden);
  }
}

bool read_whole_gguf(std::string_view bytes) {
  put_files({{"model.gguf", bytes}});
  const std::filesystem::path path = folder() / "model.gguf";
  return reads([&] {
    const ModelSpec model = read_model_spec(path);
    const std::unique_ptr<Weights> weights = open_weights(path);
    read_layer(*weights, model, 0);
    weights->main_type();
    weights->unread();
    const std::unique_ptr<Tokenizer> tokenizer = load_tokenizer(path);
    const std::vector<Token> tokens = tokenizer->encode("ab <s>a\né", /*add_special_tokens=*/true);
    check(std::ranges::all_of(tokens, [&](Token token) { return token < model.vocab_size; }),
          "tokens have rows");
    check(is_utf8(tokenizer->decode(tokens, /*skip_special_tokens=*/false)), "text is UTF-8");
    tokenizer_identity(path);
    ChatTemplate::load(path, std::nullopt);
    serving::read_generation_defaults(path);
  });
}

bool read_gguf(std::string_view input) {
  return read_whole_gguf(input) || read_whole_gguf(std::string(input) + kGgufData);
}

const Target kGguf("gguf", read_gguf);

}  // namespace
}  // namespace quire::fuzz
