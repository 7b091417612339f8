#include "model/adapter.h"

#include "backend/folds.h"
#include "backend/host_data.h"
#include "tests/support/fails_with.h"
#include "tests/support/random_adapter.h"
#include "tests/support/small_model.h"

namespace quire {
namespace {

using OrderedJson = nlohmann::ordered_json;

// What one device would hold: of a weight with experts, the last that was written.
class HeldWeights final : public WeightSink {
 public:
  explicit HeldWeights(const Program& program) : values(program.weights.size()), program_(&program) {}

  void write(WeightId id, int /*expert*/, std::span<const Tensor> whole) override {
    const WeightDecl& decl = program_->weights[id];
    values[id].clear();
    if (decl.kind == WeightDecl::Kind::kVector) {
      values[id] = own_vector(decl, whole);
      return;
    }
    for (const Tensor& part : own_matrix(decl, whole)) {
      std::ranges::copy(floats_of(part), std::back_inserter(values[id]));
    }
  }

  std::vector<std::vector<float>> values;

 private:
  const Program* program_;
};

BuiltModel build_with_slots(const ModelSpec& model, AdapterSlots slots = {2, 8}, Shard shard = {}) {
  return build(model, *dummy_weights(ElementType::kFloat32),
               {.page_tokens = 16, .shard = shard, .adapters = slots});
}

ModelSpec plain_model() { return small_model(40, 12, std::vector(2, small_layer(4, 2, 8, 128))); }

// It has every kind of projection but the fused ones.
ModelSpec varied_model() {
  ModelSpec model = plain_model();
  model.layers.resize(5, model.layers[0]);
  model.layers[0].attention.output_gate = true;
  model.layers[1].attention.values_are_keys = true;
  model.layers[2].gated_delta = {2, 4, 6, 10, 4};
  model.layers[3].attention.kv_layer = 1;
  model.layer_input_size = 6;
  model.tensors.rotated_channels = 4;
  return model;
}

ModelSpec fused_model() {
  ModelSpec model = plain_model();
  model.layers[1].gated_delta = {2, 4, 6, 10, 4};
  model.tensors.qkv = {"self_attn.qkv_proj"};
  model.tensors.gate_and_up = {"mlp.gate_up_proj"};
  model.tensors.interleaved_rope = model.tensors.packed_delta = true;
  return model;
}

TEST(Adapter, MakesEachRanksShareOfEveryMatrixThatOfTheMergedOne) {
  for (const ModelSpec& model : {varied_model(), fused_model()}) {
    const AdapterTargets targets = build_with_slots(model).adapter_targets;
    const RandomAdapter random(targets, 3, 1);
    const Adapter adapter = random.read(targets);
    MergedWeights merged_weights(random);
    for (const Shard shard : {Shard{}, {0, 2}, {1, 2}}) {
      const BuiltModel built = build_with_slots(model, {2, 8}, shard);
      const Program& program = built.program;
      HeldWeights held(program);
      HeldWeights merged(program);
      built.load(*dummy_weights(ElementType::kFloat32), held);
      built.load(merged_weights, merged);
      adapter.write(1, held);

      for (std::size_t index = 0; index < program.ops.size(); ++index) {
        const auto* linear = std::get_if<op::Linear>(&program.ops[index]);
        if (!linear) continue;
        const auto& lora = std::get<op::Lora>(program.ops[index + 1]);
        EXPECT_EQ(std::pair(lora.in, lora.out), std::pair(linear->in, linear->out));
        const int inputs = program.weights[lora.a].inputs.count;
        std::vector<float> sums = held.values[linear->matrix];
        for (int part = 0, column = 0; const int columns : lora.part_columns) {
          for (const int end = column + columns; column < end; ++column) {
            for (int i = 0; i < inputs * kLoraRankUnit; ++i) {
              sums[column * inputs + i % inputs] += held.values[lora.b][column * kLoraRankUnit + i / inputs] *
                                                    held.values[lora.a][part * kLoraRankUnit * inputs + i];
            }
          }
          EXPECT_EQ(held.values[lora.ranks][part++], 3);
        }
        ASSERT_THAT(sums, testing::Pointwise(testing::FloatNear(1e-5f), merged.values[linear->matrix]))
            << program.weights[linear->matrix].source;
      }
    }
  }
}

TEST(Adapter, HasAnIdentityThatOnlyItsResultsChange) {
  const AdapterTargets targets = build_with_slots(plain_model()).adapter_targets;
  const RandomAdapter original(targets, 4, 1);
  const Adapter adapter = original.read(targets);
  EXPECT_EQ(adapter.bytes(), 2 * 4 * (2 * (12 + 32) + 2 * (12 + 16) + 3 * (12 + 128)) * sizeof(float));

  RandomAdapter same = original;  // As trained within a wrapper.
  same.config["lora_dropout"] = 0.1;
  same.tensors = {{"base_model.model.model.vision_tower.layers.0.mlp.up_proj.lora_A.weight", {1, {1}}}};
  for (const auto& [name, matrix] : original.tensors) {
    same.tensors["base_model.model.model.language_model." + name.substr(name.find("layers"))] = matrix;
  }
  EXPECT_EQ(same.read(build_with_slots(plain_model(), {5, 64}).adapter_targets).identity(),
            adapter.identity());

  RandomAdapter other = original;
  other.config["use_rslora"] = true;
  EXPECT_NE(other.read(targets).identity(), adapter.identity());
  other = original;
  other.tensors.begin()->second.values[5] += 1;
  EXPECT_NE(other.read(targets).identity(), adapter.identity());
}

TEST(Adapter, RefusesAFileThatDoesNotFitAndSaysWhy) {
  AdapterTargets targets = build_with_slots(plain_model()).adapter_targets;
  targets.type = ElementType::kFloat16;
  const std::string a = RandomAdapter::name_of("layers.1.mlp.up_proj", 'A');
  const std::string b = RandomAdapter::name_of("layers.1.mlp.up_proj", 'B');
  const auto expect_refusal = [&](const std::string& message,
                                  const std::function<void(RandomAdapter&)>& change) {
    RandomAdapter adapter(targets, 4, 1);
    change(adapter);
    EXPECT_THAT([&] { adapter.read(targets); }, fails_with(message));
  };
  expect_refusal("its rank is 9, but --max-lora-rank is 8", [&](auto& one) { one = {targets, 9, 1}; });
  expect_refusal("has shape [4, 12], but the model with adapter_config.json implies [2, 12]",
                 [](auto& one) { one.config["r"] = 2; });
  expect_refusal(b + " has shape [64, 8]", [&](auto& one) { one.tensors[b].rows = 64; });
  expect_refusal(a + " is missing", [&](auto& one) { one.tensors.erase(a); });
  expect_refusal(a + " holds a value that is not finite", [&](auto& one) { one.tensors[a].values[7] = NAN; });
  expect_refusal(b + " holds a value that is not finite in float16",
                 [&](auto& one) { one.tensors[b].values[7] = 40000; });
  for (const char* narrowed : {R"({"target_modules": ["q_proj"]})", R"({"target_modules": ".*attn.*"})",
                               R"({"exclude_modules": ["mlp.up_proj"]})", R"({"layers_to_transform": 0})"}) {
    expect_refusal("leaves out",
                   [&](auto& one) { one.config.update(nlohmann::ordered_json::parse(narrowed)); });
  }
  expect_refusal("it has no tensor for any", [](auto& one) { one.tensors.clear(); });
  expect_refusal("adapts the same module as", [&](auto& one) {
    one.tensors["model.layers.1.mlp.up_proj.lora_A.weight"] = one.tensors[a];
  });
  for (const std::string name :
       {"lm_head.lora_A.weight", "model.embed_tokens.lora_embedding_A",
        "model.layers.2.mlp.up_proj.lora_A.weight", "model.layers.0.mlp.experts.0.up_proj.lora_B.weight",
        "model.layers.0.mlp.up_proj.lora_B.bias", "model.layers.0.mlp.up_proj"}) {
    expect_refusal("no place for tensor \"base_model.model." + name,
                   [&](auto& one) { one.tensors["base_model.model." + name] = {1, {1}}; });
  }
  EXPECT_THAT([&] { RandomAdapter(targets, 4, 1).read({}); }, fails_with("takes no adapters"));
}

AdapterConfig adapter_config_with(const std::string& members) {
  const TempFolder folder;
  OrderedJson config{{"peft_type", "LORA"}};
  config.update(OrderedJson::parse("{" + members + "}"));
  folder.write("adapter_config.json", config.dump());
  return read_adapter_config(folder.path());
}

TEST(AdapterConfig, TakesTheFirstPatternThatMatchesAfterADot) {
  const AdapterConfig config = adapter_config_with(R"(
      "r": 4, "lora_alpha": 6, "use_rslora": true, "base_model_name_or_path": "a/b", "revision": null,
      "rank_pattern": {"layers\\.1\\..*": 9, "k_proj": 25, "proj": 2}, "alpha_pattern": {"^model.layers.0.mlp.up_proj": 0.5},
      "init_lora_weights": "gaussian", "modules_to_save": [], "a_new_key": false, "another": {})");
  EXPECT_EQ(config.base_model, "a/b");
  EXPECT_EQ(config.base_revision, std::nullopt);
  EXPECT_EQ(config.max_rank, 25);
  EXPECT_EQ(config.rank_of("model.layers.1.self_attn.k_proj"), 9);
  EXPECT_EQ(config.rank_of("model.layers.11.self_attn.k_proj"), 25);
  EXPECT_EQ(config.scale_of("model.layers.1.mlp.up_proj"), 2);
  EXPECT_EQ(config.scale_of("model.layers.0.mlp.up_proj"), 0.25);
  EXPECT_EQ(config.scale_of("model.layers.0.mlp.down_proj"), 3);
}

TEST(AdapterConfig, RefusesWhatItCannotHonourByItsKey) {
  for (const std::string member : {R"("peft_type": "IA3")",
                                   R"("peft_type": null)",
                                   R"("use_dora": true)",
                                   R"("bias": "all")",
                                   R"("lora_bias": true)",
                                   R"("modules_to_save": ["score"])",
                                   R"("trainable_token_indices": [0])",
                                   R"("layer_replication": [[0, 1]])",
                                   R"("target_parameters": ["experts.down_proj"])",
                                   R"("alora_invocation_tokens": [1])",
                                   R"("use_qalora": true)",
                                   R"("arrow_config": {"top_k": 3})",
                                   R"("init_lora_weights": "pissa_niter_4")",
                                   R"("init_lora_weights": "olora")",
                                   R"("init_lora_weights": "loftq")",
                                   R"("a_new_key": 1)",
                                   R"("r": 0)",
                                   R"("r": 513)",
                                   R"("lora_alpha": "8")",
                                   R"("rank_pattern": {"a": 0})",
                                   R"("alpha_pattern": {"(": 1})"}) {
    EXPECT_THAT([&] { adapter_config_with(member); },
                fails_with("adapter_config.json: " + member.substr(1, member.find('"', 1) - 1)));
  }
  const AdapterConfig slow = adapter_config_with(R"("rank_pattern": {"(.*)*(.*)*\\d": 1})");
  EXPECT_THAT([&] { slow.rank_of("model.layers.0.self_attn.q_proj"); },
              fails_with("rank_pattern", "too long"));
}

TEST(Program, HasTheSameArithmeticWithAnyRoomForAdapters) {
  const auto arithmetic = [](AdapterSlots slots) {
    return arithmetic_of(build_with_slots(plain_model(), slots).program);
  };
  EXPECT_EQ(arithmetic({1, 8}), arithmetic({7, 64}));
  EXPECT_NE(arithmetic({1, 8}), arithmetic({}));
}

}  // namespace
}  // namespace quire
