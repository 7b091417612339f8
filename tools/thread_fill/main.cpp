// Counts how evenly the CPU backend's tasks would fill more threads than this machine has. It times nothing:
// a task costs its arithmetic, and a hand-off and the memory cost nothing.
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>
#include <numeric>

#include "engine/model_folders.h"
#include "kernels/cpu/attention.h"
#include "kernels/cpu/encoder.h"
#include "kernels/cpu/gated_delta.h"
#include "kernels/cpu/product.h"
#include "model/build.h"

namespace quire::cpu {
namespace {

constexpr std::array kThreads{8, 32, 96};

struct Step {
  const char* name;
  int sequences;
  int tokens;
  int first_position;

  int rows() const { return sequences * tokens; }

  std::vector<SequenceSlice> slices() const {
    std::vector<SequenceSlice> all(sequences);
    for (int i = 0; i < sequences; ++i) all[i] = {i * tokens, tokens, first_position};
    return all;
  }
};

constexpr Step kSteps[] = {{"prefill of 512", 1, 512, 0},
                           {"chunk of 128 at 2,048", 1, 128, 2048},
                           {"decode, 16 x 512", 16, 1, 511},
                           {"decode, 1 x 2,048", 1, 1, 2047}};

using Costs = std::vector<double>;

// When the last task ends, if they are taken as ThreadPool takes them.
double finish_time(const Costs& tasks, int threads) {
  const auto share_start = [&](int share) { return cut(std::ssize(tasks), threads, share); };
  std::vector<double> times(threads);
  std::vector<int> taken(threads);
  for (std::size_t left = tasks.size(); left > 0; --left) {
    const auto idle = std::ranges::min_element(times);
    auto share = static_cast<int>(idle - times.begin());
    while (share_start(share) + taken[share] == share_start(share + 1)) share = (share + 1) % threads;
    *idle += tasks[share_start(share) + taken[share]++];
  }
  return std::ranges::max(times);
}

struct Fill {
  double work = 0;
  double room = 0;
};

// Visits a program's ops, and adds up their hand-offs by kind.
struct Counter {
  const Program* program;
  Step step;
  int threads;
  int panel_strips;
  std::map<std::string, Fill> fills;

  void add(const char* kind, const Costs& tasks) {
    fills[kind].work += std::reduce(tasks.begin(), tasks.end());
    fills[kind].room += threads * finish_time(tasks, threads);
  }

  // The rows are shared evenly by `matrices` of this shape.
  void add_gemms(const char* kind, WeightId id, int rows, int matrices = 1) {
    const WeightDecl& weight = program->weights[id];
    const PackedMatrix matrix{.outputs = weight.rows()};
    Costs costs;
    for (int i = 0; i < matrices; ++i) {
      const GemmTasks tasks(cut(rows, matrices, i + 1) - cut(rows, matrices, i),
                            matrix.strips() / panel_strips, ceil_div(threads, matrices));
      for (int task = 0; task < tasks.count(); ++task)
        costs.push_back(1.0 * tasks[task].rows * weight.inputs.count);
    }
    add(kind, costs);
  }

  void operator()(const op::Linear& op) { add_gemms("GEMMs", op.matrix, step.rows()); }

  void operator()(const op::Experts& op) {
    const int rows = step.rows() * op.routing.chosen();
    for (const WeightId matrix : {op.gate_up, op.down})
      add_gemms("experts", matrix, rows, std::min(rows, op.routing.all_experts()));
  }

  void operator()(const op::Norm& op) {
    const int tasks = count_row_tasks(step.rows(), row_stride(program->values[op.residual].columns));
    Costs costs(tasks);
    for (int i = 0; i < tasks; ++i) costs[i] = cut(step.rows(), tasks, i + 1) - cut(step.rows(), tasks, i);
    add("norms", costs);
  }

  void operator()(const op::Attention& op) {
    AttentionPlan plan{.window = op.window};
    plan.prepare(op.shape, step.slices(), threads);
    Costs costs;
    for (const AttentionTask& task : plan.tasks) {
      const int keys = task.slice.first_position + ceil_div(task.first_row + task.rows, op.shape.group());
      costs.push_back(1.0 * task.rows * op.shape.head_dim *
                      std::min(keys - task.first_tile * kKeyTile, task.tiles * kKeyTile));
    }
    add("attention", costs);
  }

  void operator()(const op::EncoderAttention& op) {
    std::vector<EncoderTask> tasks;
    plan_encoder_attention(step.slices(), op.shape.heads, tasks);
    Costs costs;
    for (const EncoderTask& task : tasks) costs.push_back(task.queries * task.keys);
    add("attention", costs);
  }

  void operator()(const op::GatedDelta& op) {
    const int parts = count_delta_parts({op.shape}, step.slices(), threads);
    add("DeltaNet", Costs(step.sequences * op.shape.value_heads * parts, 1));
  }

  void operator()(const auto& /*op*/) {}  // The other passes over rows are cut as the norms are.
};

void print_model(const std::filesystem::path& folder, int panel_strips) {
  const EngineOptions options{.model = folder, .load_format = LoadFormat::kDummy};
  const ModelSpec spec = read_model_spec(options, folder);
  const Program program = build(spec, *open_model_weights(options, folder, spec), {}).program;
  for (const Step& step : std::span(kSteps).first(program.is_encoder() ? 1 : std::size(kSteps))) {
    std::map<std::string, std::vector<double>> percents;
    for (const int threads : kThreads) {
      Counter counter{&program, step, threads, panel_strips};
      for (const Op& op : program.ops) std::visit(counter, op);
      if (const LmHead* head = program.lm_head()) counter.add_gemms("LM head", head->matrix, step.sequences);
      for (const auto& [kind, fill] : counter.fills) percents[kind].push_back(100 * fill.work / fill.room);
    }
    for (const auto& [kind, values] : percents)
      fmt::print("{:<20}{:<24}{:<10}{:6.0f}\n", folder.filename().string(), step.name, kind,
                 fmt::join(values, ""));
  }
}

}  // namespace
}  // namespace quire::cpu

int main(int argc, char** argv) {
  const std::vector<std::string_view> words(argv + 1, argv + argc);
  if (words.size() < 2 || (words[0] != "avx2" && words[0] != "avx512")) {
    fmt::print(stderr, "usage: thread-fill avx2|avx512 MODEL_FOLDER...\n");
    return 2;
  }
  try {
    fmt::print("{:<54}{:6}\n", "Percent of the time at work, with so many threads",
               fmt::join(quire::cpu::kThreads, ""));
    for (const std::string_view folder : std::span(words).subspan(1))
      quire::cpu::print_model(folder, words[0] == "avx2" ? 2 : 4);
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "thread-fill: {}\n", error.what());
    return 1;
  }
}
