#include "model/config.h"
#include "tests/support/fails_with.h"
#include "tests/support/temp_folder.h"

namespace quire {
namespace {

ModelSpec overridden(const std::string& config, const std::string& overrides) {
  const TempFolder folder;
  folder.write("config.json", config);
  return read_model_spec(folder.path(), Conversion::kAuto, overrides);
}

std::vector<float> frequencies_of(const std::string& config, const std::string& overrides = "") {
  return overridden(config, overrides).layers.back().attention.positions.rope_frequencies;
}

std::string llama_with(const std::string& fields) { return R"({"model_type": "llama", )" + fields + "}"; }

std::string wrapper_of(const std::string& fields) {
  return R"({"model_type": "mistral3", "text_config": {"model_type": "mistral", )" + fields + "}}";
}

TEST(ConfigOverrides, ANewScalingWinsUnderEitherNameAndKeepsTheTheta) {
  const auto wanted =
      frequencies_of(llama_with(R"("rope_theta": 5e5, "rope_scaling": {"type": "linear", "factor": 4})"));
  for (const char* fields : {R"("rope_theta": 5e5, "rope_scaling": null)",
                             R"("rope_theta": 5e5, "rope_scaling": {"rope_type": "linear", "factor": 2})",
                             R"("rope_parameters": {"rope_type": "default", "rope_theta": 5e5})"}) {
    ASSERT_NE(frequencies_of(llama_with(fields)), wanted);
    for (const std::string change : {R"({"rope_scaling": {"type": "linear", "factor": 4}})",
                                     R"({"rope_parameters": {"type": "linear", "factor": 4}})"}) {
      EXPECT_EQ(frequencies_of(llama_with(fields), change), wanted) << fields << change;
      EXPECT_EQ(frequencies_of(wrapper_of(fields), R"({"text_config": )" + change + "}"), wanted)
          << fields << change;
    }
  }
}

TEST(ConfigOverrides, ANewThetaWinsWhereverTheFileHasItsOwn) {
  const auto with_theta = [](const char* theta) {
    return llama_with(R"("rope_parameters": {"rope_type": "linear", "factor": 2, "rope_theta": )" +
                      std::string(theta) + "}");
  };
  EXPECT_EQ(frequencies_of(with_theta("100"), R"({"rope_theta": 5e5})"), frequencies_of(with_theta("5e5")));
}

TEST(ConfigOverrides, ATextConfigIsMergedKeyByKey) {
  const auto with_factor = [](const char* factor) {
    return wrapper_of(R"("rope_parameters": {"rope_type": "linear", "factor": )" + std::string(factor) + "}");
  };
  EXPECT_EQ(frequencies_of(with_factor("2"), R"({"text_config": {"rope_parameters": {"factor": 4}}})"),
            frequencies_of(with_factor("4")));
}

TEST(ConfigOverrides, AKeyThatNothingReadsIsRefused) {
  const std::string fields =
      R"("use_cache": true, "rope_scaling": {"type": "linear", "factor": 2, "note": 1})";
  const std::map<std::string, std::string> slips = {
      {R"({"rope_scalling": null})", "rope_scalling"},
      {R"({"rope_parameters": {"type": "yarn", "factor": 4, "orignal_max_position_embeddings": 8}})",
       "orignal"},
      {R"({"rope_scaling": {"factor": 4}})", "rope_scaling.factor"}};
  for (const auto& slip : slips) {
    EXPECT_THAT([&] { overridden(llama_with(fields), slip.first); }, fails_with(slip.second, "no effect"));
  }
  EXPECT_THAT([&] { overridden(wrapper_of(fields), R"({"text_config": {"rope_thetta": 1}})"); },
              fails_with("text_config.rope_thetta", "no effect"));
  const char* sound = R"({"use_cache": false, "max_model_len": 32, "max_position_embeddings": 8,
      "rope_parameters": {"rope_type": "linear", "type": "linear", "factor": 4, "note": 1}})";
  EXPECT_EQ(overridden(llama_with(fields), sound).max_positions, 32);
}

TEST(ConfigOverrides, WhatIsWrongOrIdleIsRefused) {
  const std::string llama = llama_with(R"("vocab_size": 9)");
  EXPECT_THAT([&] { overridden(llama, R"({"vocab_size": 0})"); }, fails_with("--hf-overrides: vocab_size"));
  EXPECT_THAT([&] { overridden(llama, "[]"); }, fails_with("--hf-overrides", "object"));
  EXPECT_THAT([&] { overridden(llama, R"({"text_config": {}})"); }, fails_with("give its keys directly"));
  EXPECT_THAT([&] { overridden(llama, R"({"quantization_config": null})"); }, fails_with("cannot be"));
  EXPECT_THAT([] { overridden(wrapper_of(R"("vocab_size": 9)"), R"({"rope_theta": 1})"); },
              fails_with("rope_theta belongs under text_config"));
}

}  // namespace
}  // namespace quire
