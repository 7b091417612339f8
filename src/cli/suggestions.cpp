#include "cli/suggestions.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

namespace quire::cli {
namespace {

constexpr std::size_t kMostCompared = 80;

// Levenshtein's.
int edit_distance(std::string_view from, std::string_view to) {
  std::vector<int> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from.substr(0, kMostCompared)) {
    int diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const int replaced = diagonal + (letter != to[i - 1]);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

// Empty unless one is like the word, or holds all the parts between its dashes.
std::string suggestion_for(const std::string& word, const Words& names) {
  const std::string closest = nearest(word, names);
  const int distance = edit_distance(word, closest);
  Words holders;
  std::ranges::copy_if(names, std::back_inserter(holders), [&](const std::string& name) {
    return word.size() > 2 && std::ranges::all_of(std::views::split(word, '-'), [&](const auto& part) {
             return name.find(std::string_view(part.begin(), part.end())) != std::string::npos;
           });
  });
  if (distance > 1 && !holders.empty()) return nearest(word, holders);
  const int length = static_cast<int>(std::min(word.size(), kMostCompared));
  return distance < length && distance <= std::max(2, length / 3) ? closest : "";
}

}  // namespace

std::string nearest(std::string_view word, const Words& candidates) {
  return *std::ranges::min_element(candidates, {},
                                   [&](const std::string& name) { return edit_distance(word, name); });
}

const CommandInfo& find_command(const std::string& word) {
  Words names;
  for (const CommandInfo& info : kCommands) {
    if (word == info.name) return info;
    names.emplace_back(info.name);
  }
  if (word.starts_with('-')) fail("name a command first, as in quire serve MODEL; see quire --help");
  // Those of Ollama, vLLM and llama.cpp.
  const std::map<std::string, std::string> counterparts = {
      {"run", "chat"}, {"cli", "chat"}, {"complete", "generate"}, {"run-batch", "batch"}};
  const std::string meant = counterparts.contains(word) ? counterparts.at(word) : suggestion_for(word, names);
  const std::string shown = word.substr(0, kMostCompared);
  if (!meant.empty()) fail("there is no command {:?}; did you mean quire {}?", shown, meant);
  fail("there is no command {:?}; the commands are {}", shown, fmt::join(names, ", "));
}

void refuse_flag(const std::string& flag, const Option* option, const CommandInfo& command,
                 const std::vector<Option>& options) {
  if (option) {
    Words owners;
    for (const CommandInfo& info : kCommands) {
      if (option->belongs_to(info.command)) owners.emplace_back(info.name);
    }
    fail("{} is an option of {}, and not of {}", flag, fmt::join(owners, ", "), command.name);
  }
  std::string name = flag.substr(std::min(flag.find_first_not_of('-'), flag.size()));
  std::ranges::replace(name, '_', '-');
  // A switch is never suggested for its opposite.
  const bool turns_off = name.starts_with("no-") || name.starts_with("disable-");
  Words names = {"config", "help"};
  for (const Option& own : options) {
    if (own.help.empty() || !own.belongs_to(command.command)) continue;
    names.push_back((own.is_switch() && turns_off ? own.opposite_flag() : own.flag()).substr(2));
  }
  const std::string meant = suggestion_for(name, names);
  const std::string shown = flag.substr(0, kMostCompared);
  if (!meant.empty()) fail("{} has no option {}; did you mean --{}?", command.name, shown, meant);
  fail("{0} has no option {1}; see quire {0} --help", command.name, shown);
}

}  // namespace quire::cli
