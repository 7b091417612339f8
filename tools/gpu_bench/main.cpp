// The measurements behind tools/gpu-check, which chooses the sizes and makes the tables.
#include <spdlog/cfg/env.h>

#include <algorithm>
#include <cstdio>
#include <map>
#include <sstream>

#include "base/error.h"
#include "cli/settings.h"
#include "model/config.h"
#include "tools/gpu_bench/tasks.h"

namespace quire::bench {
namespace {

constexpr const char* kUsage =
    "usage: gpu_bench attention|delta|gemms[:SCHEME]|identity|embed|lora|cublas|unfused CONFIG "
    "ROTATION_BYTES STEP...\n"
    "CONFIG is as for quire bench, and names a model's folder. STEP is SEQUENCESxTOKENSxCONTEXT.\n"
    "SCHEME is awq, q4_k, q6_k or mxfp4.";
constexpr int kMaxCopies = 256;

Step parse_step(const std::string& text) {
  Step step{.name = text};
  char cross = 0;
  std::istringstream numbers(text);
  numbers >> step.sequences >> cross >> step.tokens >> cross >> step.context;
  if (!numbers || step.sequences < 1 || step.tokens < 1 || step.context < step.tokens) {
    fail("{:?} is not a step\n{}", text, kUsage);
  }
  return step;
}

// Those that --quantization cannot make.
const std::map<std::string, Scheme> kStoredGemms = {
    {"gemms:awq", {{Code::kInt4, Offset::kZeroPoint}, 128, ElementType::kFloat16}},
    {"gemms:q4_k", {{Code::kInt4, Offset::kMinimum, Subscale::kInt8}, 256, ElementType::kFloat16}},
    {"gemms:q6_k", {{Code::kInt6, Offset::kCentred, Subscale::kInt8, 16}, 256, ElementType::kFloat16}},
    {"gemms:mxfp4", {{Code::kE2M1}}}};

// The first of its kind, as a hybrid has two kinds.
void keep_one_layer(ModelSpec& model, bool gated_delta) {
  std::erase_if(model.layers,
                [&](const LayerSpec& layer) { return layer.gated_delta.has_value() != gated_delta; });
  if (model.layers.empty()) fail("the model has no {} layer", gated_delta ? "Gated DeltaNet" : "attention");
  model.layers.resize(1);
}

void run(const std::vector<std::string>& arguments) {
  std::map<std::string, void (*)(const Setup&)> tasks = {
      {"attention", time_attention},       {"delta", time_gated_delta}, {"gemms", time_gemms},
      {"identity", digest_answers},        {"embed", time_embeddings},  {"cublas", time_cublas},
      {"unfused", time_unfused_attention}, {"lora", time_adapters}};
  for (const auto& [name, scheme] : kStoredGemms) tasks[name] = time_gemms;
  if (arguments.size() < 3 || !tasks.contains(arguments[0])) fail("{}", kUsage);

  const cli::Options options = cli::read_options(arguments[1]);
  Setup setup{.engine = options.model.engine,
              .model = read_model_spec(options.model.engine.model),
              .rounds = options.rounds,
              .rotation_bytes = std::stoll(arguments[2])};
  if (kStoredGemms.contains(arguments[0])) setup.stored = kStoredGemms.at(arguments[0]);
  if (arguments[0] != "identity" && arguments[0] != "embed" && arguments[0] != "lora")
    keep_one_layer(setup.model, arguments[0] == "delta");
  std::transform(arguments.begin() + 3, arguments.end(), std::back_inserter(setup.steps), parse_step);
  tasks.at(arguments[0])(setup);
}

}  // namespace

int Setup::copies_of(std::int64_t bytes) const {
  return static_cast<int>(std::min<std::int64_t>(rotation_bytes / bytes + 1, kMaxCopies));
}

void report(std::string_view step, std::string_view name, double value) {
  fmt::print("result {} {} {}\n", step, name, value);
  std::fflush(stdout);
}

}  // namespace quire::bench

int main(int argc, char** argv) {
  spdlog::cfg::load_env_levels();  // With SPDLOG_LEVEL=debug, tuning shows the time of each kernel.
  try {
    quire::bench::run({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "gpu_bench: %s\n", error.what());
    return 1;
  }
}
