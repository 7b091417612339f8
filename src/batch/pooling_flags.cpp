#include "batch/pooling_flags.h"

#include <algorithm>
#include <vector>

#include "api/pooling/prompts.h"
#include "base/error.h"

namespace quire::batch {
namespace {

using Poolers = std::vector<const serving::ServedModel*>;

void check_dimensions(int dimensions, const Poolers& models) {
  int most = 0;
  for (const serving::ServedModel* model : models) {
    const EngineInfo& info = model->engine.info();
    if (info.task == Task::kEmbed) most = std::max(most, info.output_size);
  }
  if (most == 0) fail("--dimensions is for an embedding model, and this job has none");
  if (dimensions > most) fail("--dimensions is {}, but an embedding has only {}", dimensions, most);
}

void check_prompt_name(const std::string& name, const Poolers& models) {
  std::string rule;
  const auto knows_name = [&](const serving::ServedModel* model) {
    const Field body(Json{{"prompt_name", name}}, [&](const BadValue& bad) {
      rule = bad.rule;
      throw InvalidRequest(bad.field, bad.rule);
    });
    try {
      return api::pooling::read_prompt_choice(body, *model->inputs).has_value();
    } catch (const InvalidRequest&) {
      return false;
    }
  };
  if (std::ranges::none_of(models, knows_name)) fail("--prompt-name is {:?}, but {}", name, rule);
}

}  // namespace

void check_pooling_flags(const RowDefaults& defaults, const serving::Service& service) {
  Poolers models;
  for (const serving::ServedModel& model : service.models()) {
    if (model.engine.info().task != Task::kGenerate) models.push_back(&model);
  }
  if (defaults.dimensions) check_dimensions(*defaults.dimensions, models);
  if (models.empty() && (defaults.truncate || defaults.prompt_name || defaults.prompt_text)) {
    fail(
        "--truncate, --prompt-name and --prompt-text are for a model that embeds or classifies, and this job "
        "has none");
  }
  if (defaults.prompt_name) check_prompt_name(*defaults.prompt_name, models);
}

}  // namespace quire::batch
