#include <cmath>

#include "model/config.h"
#include "tests/support/fails_with.h"
#include "tests/support/temp_folder.h"

namespace quire {
namespace {

const std::string kSevenB = R"("dim": 4096, "multiple_of": 256, "n_heads": 32, "n_layers": 32)";

ModelSpec read_meta(const std::string& settings) {
  const TempFolder folder;
  folder.write("params.json", '{' + settings + '}');
  return read_model_spec(folder.path());
}

TEST(MetaConfig, GivesTheShapesOfTheConvertedModels) {
  const std::pair<const char*, std::string> published[] = {
      {"llama-2-7b", kSevenB},
      {"llama-2-13b", R"("dim": 5120, "multiple_of": 256, "n_heads": 40, "n_layers": 40)"},
      {"llama-2-70b", R"("dim": 8192, "multiple_of": 4096, "ffn_dim_multiplier": 1.3, "n_heads": 64,
                         "n_kv_heads": 8, "n_layers": 80)"}};
  const auto shape = [](const ModelSpec& c) {
    const AttentionSpec& heads = c.layers.back().attention;
    return std::tuple(c.vocab_size, c.hidden_size, c.layers.size(), heads.query_heads, heads.kv_heads,
                      heads.positions.rope_frequencies, c.layers.back().mlp.size, c.max_positions,
                      c.norm_epsilon, c.eos_tokens, c.tied_embeddings);
  };
  for (const auto& [name, settings] : published) {
    const ModelSpec config = read_meta(settings + R"(, "norm_eps": 1e-05, "vocab_size": -1)");
    EXPECT_EQ(shape(config), shape(read_model_spec(std::string(QUIRE_SOURCE_DIR "/models/") + name)));
    EXPECT_TRUE(config.tensors.interleaved_rope);
  }
}

TEST(MetaConfig, CodeLlamaHasALongerContext) {
  const ModelSpec config = read_meta(kSevenB + R"(, "rope_theta": 1000000)");
  EXPECT_EQ(config.max_positions, 16384);
  EXPECT_FLOAT_EQ(config.layers[0].attention.positions.rope_frequencies[32], 1e-3);
  EXPECT_EQ(read_meta(kSevenB + R"(, "max_seq_len": 100)").max_positions, 100);
}

TEST(MetaConfig, WhatMayBeLlama1IsSureOfItsContextAlone) {
  const ModelSpec config = read_meta(kSevenB + R"(, "norm_eps": 1e-06)");
  EXPECT_EQ(config.sure_positions, 2048);
  EXPECT_EQ(config.max_positions, 4096);
  const std::string wide = R"("dim": 8192, "n_heads": 64, "n_layers": 80, "norm_eps": 1e-05)";
  EXPECT_EQ(read_meta(wide).sure_positions, 2048);
  EXPECT_FALSE(read_meta(wide + R"(, "n_kv_heads": 8)").sure_positions);
  EXPECT_FALSE(read_meta(kSevenB + R"(, "norm_eps": 1e-05)").sure_positions);
  EXPECT_FALSE(read_meta(kSevenB + R"(, "norm_eps": 1e-06, "max_seq_len": 4096)").sure_positions);
}

TEST(MetaConfig, RefusesOtherModelsInTheSameFiles) {
  const auto llama3 = fails_with("Llama 3", "Hugging Face form");
  EXPECT_THAT([] { read_meta(kSevenB + R"(, "use_scaled_rope": true)"); }, llama3);
  EXPECT_THAT([] { read_meta(kSevenB + R"(, "vocab_size": 128256)"); }, llama3);
  EXPECT_THAT([] { read_meta(kSevenB + R"(, "sliding_window": 4096)"); },
              fails_with("params.json", "sliding_window", "Hugging Face form"));
}

TEST(MetaConfig, NamesASettingThatCannotBe) {
  EXPECT_THAT([] { read_meta(""); }, fails_with("params.json: dim is missing"));
  const std::pair<std::string, std::string> faults[] = {{"n_kv_heads", "5"},
                                                        {"vocab_size", "-2"},
                                                        {"ffn_dim_multiplier", "1e20"},
                                                        {"n_heads", "3"},
                                                        {"n_heads", "1"}};
  for (const auto& fault : faults) {
    EXPECT_THAT([&] { read_meta(kSevenB + ", \"" + fault.first + "\": " + fault.second); },
                fails_with("params.json: " + fault.first));
  }
}

}  // namespace
}  // namespace quire
